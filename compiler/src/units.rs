//! Quantities as people read them: three digits, and the unit that suits.

/// Such as `34.1 MB`.
pub fn bytes(bytes: f64) -> String {
    match bytes {
        1.0 => "1 byte".to_owned(),
        ..1e3 => format!("{bytes:.0} bytes"),
        _ => scaled(bytes / 1e3, &["kB", "MB", "GB", "TB", "PB", "EB"]),
    }
}

/// Such as `195 us`.
pub fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, &["ns", "us", "ms", "s"])
}

/// Such as `138 GFLOP`.
pub fn operations(operations: f64) -> String {
    scaled(operations, &["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"])
}

/// `1 axis`, `2 axes`.
pub fn count<N: std::fmt::Display>(number: N, one: &str, many: &str) -> String {
    let number = number.to_string();
    format!("{number} {}", if number == "1" { one } else { many })
}

/// `value` of the first of `units`, each of which is a thousand of the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    match (value, units) {
        (999.5.., [_, larger @ ..]) if !larger.is_empty() => scaled(value / 1e3, larger),
        (0.0 | 99.95.., _) => format!("{value:.0} {}", units[0]),
        (9.995.., _) => format!("{value:.1} {}", units[0]),
        _ => format!("{value:.2} {}", units[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_has_three_digits_also_where_rounding_carries() {
        let sizes = [0.0, 999.0, 34_078_720.0, 999_600.0, 9_996.0].map(bytes);
        assert_eq!(sizes, ["0 bytes", "999 bytes", "34.1 MB", "1.00 MB", "10.0 kB"]);
        assert_eq!([195.1e-6, 2e-10, 86_400.0].map(seconds), ["195 us", "0.20 ns", "86400 s"]);
        assert_eq!(operations(137.573e9), "138 GFLOP");
    }
}
