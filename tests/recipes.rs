//! The recipe of docs/recipes/snapshots.md.

use einsmith::{Compiler, open_device};

const SOURCE: &str = "contraction linear(X: bf16[m, k], W: bf16[n, k]) -> Y: bf16[m, n] {
    Y[m, n] = relu(sum[k](X[m, k] * W[n, k]))
}";

#[test]
fn linear_layer_on_an_h100() -> Result<(), einsmith::Error> {
    // The simulator stands for the card, and with no cache folder no tuning file of this machine is read.
    let compiler = Compiler::new(open_device(Some("sim:sm_90a"))?).with_cache(None);
    let linear = compiler.compile("linear.contraction", SOURCE)?.remove(0);
    let problem = linear.signature().problem().size("m", 512)?.size("n", 512)?.size("k", 256)?.build()?;
    let stages = linear.stages(&problem)?;

    insta::assert_snapshot!("linear_schedule", stages.schedule());
    assert!(stages.assembly()?.contains("wgmma"), "the product has left the tensor cores");
    Ok(())
}
