//! `--max-workspace`.

use crate::sandbox::{Sandbox, assert_mentions};

const PROGRAM: &str = "contraction f(A: f32[i, k], B: f32[j, k]) -> y: f32[i] {
    let T[i, j] = sum[k](A[i, k] * B[j, k])
    y[i] = max[j](T[i, j]) - min[j](T[i, j])
    sizes { i = 50, j = 40, k = 8 }
    schedule cpu { keep(T) }
}";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("f.contraction", PROGRAM);
    sandbox
}

#[test]
fn each_command_keeps_to_the_cap_and_the_cache_keeps_the_plans_apart() {
    let sandbox = sandbox();
    let explain = |cap: &str| -> serde_json::Value {
        serde_json::from_str(&sandbox.succeeds(&format!("explain f.contraction --device cpu --json {cap}"))).unwrap()
    };
    let (whole, sliced) = (explain(""), explain("--max-workspace 2.5kB"));
    assert_eq!(whole, explain("--max-workspace 1GiB"));
    assert!(whole["workspace_bytes"].as_u64() >= Some(8000) && sliced["workspace_bytes"].as_u64() <= Some(2500));
    let slices = sliced["sliced"][0]["slices"].as_u64().unwrap();
    assert!(slices > 3 && sliced["launches"].as_u64() >= Some(2 * slices), "{sliced}");
    let text = sandbox.succeeds("explain f.contraction --device cpu --max-workspace 2500");
    assert_mentions(&text, &["sliced", &format!("{slices} slices, along i by")]);
    for cap in ["", "--max-workspace 2500", "--max-workspace 1000", ""] {
        assert_mentions(&sandbox.succeeds(&format!("run f.contraction --device cpu --check {cap}")), &["passed"]);
    }
    sandbox.succeeds("bench f.contraction --device cpu --max-workspace 2500");
    sandbox.succeeds("tune f.contraction --device cpu --max-workspace 2500 --max-candidates 2");
}

#[test]
fn a_cap_that_cannot_be_met_or_read_is_refused() {
    let sandbox = sandbox();
    let refusal = sandbox.fails("run f.contraction --device cpu --max-workspace 10");
    let least = refusal.split_whitespace().skip_while(|word| *word != "do").find_map(|word| word.parse::<u64>().ok());
    let least = least.unwrap_or_else(|| panic!("{refusal}"));
    sandbox.succeeds(&format!("run f.contraction --device cpu --check --max-workspace {least}"));
    sandbox.fails(&format!("run f.contraction --device cpu --max-workspace {}", least - 1));
    assert_mentions(&sandbox.ends_with(2, "run f.contraction --max-workspace 2GM").1, &["`gm` is no unit"]);
}

#[test]
fn a_library_holds_its_slices_and_refuses_a_call_that_passes_its_cap() {
    let sandbox = sandbox();
    sandbox.succeeds("compile f.contraction --target cpu --emit library --max-workspace 2500 -o f.library");
    let run = "run f.contraction --device cpu --library f.library --check";
    for sizes in ["", "--size i=170,j=40,k=8", "--size i=9,j=7,k=3"] {
        assert_mentions(&sandbox.succeeds(&format!("{run} {sizes} --max-workspace 2500")), &["passed"]);
    }
    assert_mentions(&sandbox.fails(&format!("{run} --size i=900,j=9000,k=3")), &["cap is 2500"]);
    assert_mentions(&sandbox.fails(&format!("{run} --max-workspace 100")), &["cap is 100"]);
}
