//! Results in the JSON format of Google Benchmark, which its `compare.py` and many dashboards read.

use super::Record;
use einsmith_runtime::DeviceInfo;
use serde_json::{Value, json};
use std::path::Path;
use std::{env, fs, thread};

/// The whole report: the context, and an entry for each record.
pub(crate) fn report(records: &[Record], device: &DeviceInfo) -> String {
    let benchmarks: Vec<_> = records.iter().enumerate().map(|(index, record)| benchmark(record, index)).collect();
    format!("{:#}\n", json!({ "context": context(device), "benchmarks": benchmarks }))
}

/// The entry for the record at `index`. Its times are for one whole contraction.
pub(crate) fn benchmark(record: &Record, index: usize) -> Value {
    let mut entry = match &record.outcome {
        Ok(measurement) => {
            let (timing, summary) = (measurement.timing, measurement.summary);
            json!({
                "iterations": timing.launches * timing.replays,
                "real_time": timing.seconds * 1e6,
                "cpu_time": timing.seconds * 1e6,
                "label": measurement.schedule,
                "spread": timing.spread,
                "bytes_per_second": summary.bytes / timing.seconds,
                "flops": summary.operations / timing.seconds,
                "floor_time": summary.floor * 1e6,
                "estimated_time": summary.estimate * 1e6,
                "copies": timing.copies,
                "launches": timing.launches,
                "replays": timing.replays,
            })
        }
        Err(failure) => json!({
            "iterations": 0,
            "real_time": 0.0,
            "cpu_time": 0.0,
            "error_occurred": true,
            "error_message": failure.message,
            "device_failed": failure.device_failed,
        }),
    };
    let common = [
        ("name", json!(record.name)),
        ("run_name", json!(record.name)),
        ("run_type", json!("iteration")),
        ("family_index", json!(index)),
        ("per_family_instance_index", json!(0)),
        ("repetitions", json!(1)),
        ("repetition_index", json!(0)),
        ("threads", json!(1)),
        ("time_unit", json!("us")),
    ];
    for (key, value) in common {
        entry[key] = value;
    }
    entry
}

fn context(device: &DeviceInfo) -> Value {
    let now = time::OffsetDateTime::now_utc();
    let cpu = |key: &str| {
        let text = system_file("/proc/cpuinfo");
        Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().to_owned())
    };
    let governor = system_file("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
    let load: Vec<f64> = system_file("/proc/loadavg").split(' ').take(3).flat_map(str::parse).collect();
    json!({
        "date": format!("{}T{:02}:{:02}:{:02}+00:00", now.date(), now.hour(), now.minute(), now.second()),
        "host_name": system_file("/proc/sys/kernel/hostname"),
        "executable": env::current_exe().unwrap_or_default().to_string_lossy(),
        "num_cpus": thread::available_parallelism().map_or(1, usize::from),
        "mhz_per_cpu": cpu("cpu MHz").and_then(|mhz| mhz.parse::<f64>().ok()).unwrap_or(0.0) as u64,
        "cpu_model": cpu("model name").unwrap_or_default(),
        "cpu_scaling_enabled": !matches!(governor.as_str(), "" | "performance"),
        "caches": (0..).map_while(cache).collect::<Vec<_>>(),
        "load_avg": load,
        "library_version": env!("CARGO_PKG_VERSION"),
        "library_build_type": env!("EINSMITH_PROFILE"),
        "json_schema_version": 1,
        "device": device.id,
        "gpu": device.driver.as_ref().map_or("none", |_| &device.model),
        "driver": device.driver.as_deref().unwrap_or("none"),
        "GIT_BRANCH": env!("EINSMITH_GIT_BRANCH"),
        "GIT_CLEAN_STATUS": env!("EINSMITH_GIT_CLEAN_STATUS"),
        "GIT_COMMIT_DATE": env!("EINSMITH_GIT_COMMIT_DATE"),
        "GIT_COMMIT_DESCRIPTION": env!("EINSMITH_GIT_COMMIT_DESCRIPTION"),
        "GIT_COMMIT_HASH": env!("EINSMITH_GIT_COMMIT_HASH"),
    })
}

/// One of the first processor's caches.
fn cache(index: u32) -> Option<Value> {
    let field = |name: &str| system_file(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"));
    let sharing: u32 =
        field("shared_cpu_map").chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
    Some(json!({
        "type": field("type"),
        "level": field("level").parse::<u32>().ok()?,
        "size": field("size").strip_suffix('K')?.parse::<u64>().ok()? << 10,
        "num_sharing": sharing,
    }))
}

/// The text of a file that the kernel provides, or none where it does not.
fn system_file(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}
