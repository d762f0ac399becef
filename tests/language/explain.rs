//! `explain` leads with what bounds the time, what is fused or stored, and what would be faster.

use crate::sandbox::Sandbox;
use serde_json::Value;

const PRODUCT: &str = "--einsum 'mk,kn->mn' --target sm_90a";

/// The report, and the summary of the text.
fn explain(arguments: &str) -> (Value, String) {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("examples");
    let [json, text] = ["--json", ""].map(|format| sandbox.succeeds(&format!("explain {arguments} {format}")));
    (serde_json::from_str(&json).unwrap(), text.split("\nKernel 1 of").next().unwrap().to_owned())
}

/// The estimate with the change that mentions `words`.
fn advised(report: &Value, words: &str) -> Option<f64> {
    let advice = report["advice"].as_array().unwrap().iter();
    advice.filter(|it| it["change"].as_str().unwrap().contains(words)).find_map(|it| it["estimate_seconds"].as_f64())
}

#[test]
fn the_bound_follows_the_sizes() {
    for (sizes, bound, line) in [
        ("m=4096,n=4096,k=4096", "arithmetic", "bound by       arithmetic: 172 us for 137 GFLOP"),
        ("m=1,n=8192,k=8192", "memory", "bound by       memory: 44.8 us for 134 MB"),
        ("m=8,n=8,k=8", "launches", "bound by       launch overhead"),
    ] {
        let (report, summary) = explain(&format!("{PRODUCT} --dtype bf16 --size {sizes}"));
        assert!(report["bound"] == bound && summary.contains(line), "{summary}");
        assert_eq!(advised(&report, ""), None, "{summary}");
    }
}

#[test]
fn each_intermediate_tensor_is_fused_or_stored_for_a_reason() {
    let attention = "examples/attention.contraction:causal --target sm_90a --size b=1,h=8,i=4096,j=4096,d=64,e=64";
    let (fused, summary) = explain(attention);
    assert!(fused["stored"] == Value::Array(vec![]) && summary.contains("fused          S, top, P"), "{summary}");
    let (kept, summary) = explain(&format!("{attention} --schedule 'keep(S)'"));
    assert!(summary.contains("S: f32[1, 8, 4096, 4096], 537 MB, because") && kept["bound"] == "memory", "{summary}");
    assert_eq!(advised(&kept, "leave the schedule"), fused["estimate_seconds"].as_f64());
}

#[test]
fn advice_has_the_estimate_that_following_it_gives() {
    let estimate = |arguments: &str| explain(&format!("{PRODUCT} {arguments}")).0;
    let odd = estimate("--dtype bf16 --size m=2048,n=2048,k=1001");
    let even = estimate("--dtype bf16 --size m=2048,n=2048,k=1008");
    let padded = estimate("--dtype bf16 --size m=2048,n=2048,k=1001 --stride A=1008,1");
    assert_eq!(advised(&odd, "`A` from 1001 to 1008"), padded["estimate_seconds"].as_f64());
    let strided = estimate("--dtype bf16 --size m=2048,n=2048,k=1008 --stride A=2016,2");
    assert_eq!(advised(&strided, "keep `A` contiguous"), even["estimate_seconds"].as_f64());
    let single = estimate("--dtype f32 --size m=2048,n=2048,k=2048");
    assert!(advised(&single, "precision tf32").is_some_and(|it| it < advised(&single, "precision split").unwrap()));
}

#[test]
fn a_mask_is_pointed_out_only_where_no_term_is_skipped_and_an_empty_call_takes_no_time() {
    let sandbox = Sandbox::new();
    for (condition, is_advised) in [("j <= i", false), ("X[i, j] > 0", true)] {
        let body = format!("Y[i] = sum[j if {condition}](X[i, j])");
        sandbox.write("f.contraction", super::source("(X: f32[i, j]) -> Y: f32[i]", &body));
        let text = sandbox.succeeds("explain f.contraction --target sm_90a --size i=4096,j=4096");
        assert_eq!(text.contains("only masks terms"), is_advised, "{text}");
    }
    assert!(!explain(&format!("{PRODUCT} --size m=0,n=64,k=64")).1.contains("NaN"));
}
