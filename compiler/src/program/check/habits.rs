//! Names from NumPy, PyTorch and C, each with what is written here instead.

use einsmith_runtime::Element;

/// The type that other languages call `name`.
pub fn element(name: &str) -> Option<Element> {
    let name = name.to_lowercase();
    Element::from_name(match name.as_str() {
        "float" | "fp32" | "single" => "f32",
        "double" | "fp64" => "f64",
        "half" | "fp16" => "f16",
        "bfloat16" => "bf16",
        "complex" | "complex64" | "cfloat" => "c64",
        "complex128" | "cdouble" => "c128",
        "int" => "i32",
        "long" => "i64",
        "bool_" | "boolean" => "bool",
        "fp8" | "float8" | "e4m3" | "float8_e4m3fn" => "f8e4m3",
        "fp4" | "float4" | "e2m1" | "float4_e2m1fn" => "f4e2m1",
        "e8m0" | "float8_e8m0fnu" => "f8e8m0",
        other => {
            let short = other.replace("float", "f").replace("uint", "u").replace("int", "i").replace('_', "");
            return Element::from_name(&short);
        }
    })
}

/// How to say what the function `name` of those libraries does.
pub fn function(name: &str) -> Option<String> {
    if let Some(element) = element(name) {
        return Some(format!("a cast is written `{element}(x)`"));
    }
    let meant = match name {
        "where" | "if" => "select(condition, a, b)",
        "maximum" | "fmax" => "max(a, b)",
        "minimum" | "fmin" => "min(a, b)",
        "clip" | "clamp" => "min(max(x, low), high)",
        "amax" => "max[k](X[k])",
        "amin" => "min[k](X[k])",
        "absolute" | "fabs" => "abs(x)",
        "conjugate" => "conj(x)",
        "ln" => "log(x)",
        "log2" => "log(x) / log(2.0)",
        "log10" => "log(x) / log(10.0)",
        "exp2" => "pow(2.0, x)",
        "tan" => "sin(x) / cos(x)",
        "square" => "x ^ 2",
        "power" => "pow(x, y)",
        "expit" => "sigmoid(x)",
        "swish" => "silu(x)",
        "softplus" => "max(x, 0) + log1p(exp(-abs(x)))",
        "isnan" => "x != x",
        "matmul" | "mm" | "bmm" | "einsum" | "tensordot" => "C[m, n] = sum[k](A[m, k] * B[k, n])",
        "dot" | "inner" => "sum[k](x[k] * y[k])",
        "outer" => "C[m, n] = x[m] * y[n]",
        "transpose" | "permute" => "B[n, m] = A[m, n]",
        "trace" => "sum[i](A[i, i])",
        "norm" => "sqrt(sum[k](X[k] ^ 2))",
        "var" => "mean[k]((X[k] - mean[j](X[j])) ^ 2)",
        "cumsum" => "Y[i] = sum[j if j <= i](X[j])",
        "tril" => "select(j <= i, X[i, j], 0)",
        "softmax" => "P[i, j] = exp(S[i, j] - logsumexp[k](S[i, k]))",
        "log_softmax" => "P[i, j] = S[i, j] - logsumexp[k](S[i, k])",
        "arange" | "range" => return Some("an index is itself a number, as in `Y[i] = i`".to_owned()),
        _ => return None,
    };
    Some(format!("write `{meant}`"))
}
