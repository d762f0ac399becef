//! `bench`.

use super::Invocation;
use super::arguments::Bench;
use super::output::{self, note, say};
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::job::{self, Job};
use crate::api::{Error, files};
use crate::measure::bench::table::{self, Table};
use crate::measure::bench::{Prepared, Record, json, plot};
use crate::measure::workload::Workload;
use einsmith_runtime::{Device, DeviceInfo};
use itertools::Itertools;
use std::io;

pub(super) fn bench(options: &Bench, invocation: &Invocation) -> miette::Result<bool> {
    let (workloads, mut claims) = options.workloads.workloads(&options.program, &options.problem)?;
    claims.read_tunings(options.problem.tunings.as_deref());
    claims.replace("`--json`", &options.json)?;
    claims.replace("`--plot`", &options.plot)?;
    let (device, cache) = (invocation.open_device(options.device.device.as_deref())?, Cache::of_user());
    let info = device.info();
    let jobs = jobs(options, &workloads, &*device, &cache)?;
    // Everything is compiled before anything is timed, so that no time suffers from a busy host.
    let mut prepared = Prepared::all(&device, &jobs, &cache, &invocation.workers_for(info));
    if let [only] = &mut prepared[..]
        && let [Err(_)] = &only.kernels[..]
        && !options.paced
    {
        only.kernels.remove(0)?;
    }

    let names = workloads.iter().map(|workload| names(workload, options.schedule.len())).collect_vec();
    let table = Table::for_names(names.iter().flatten().map(String::as_str));
    if !options.paced {
        say(format!("device: {} ({})\n{}", info.id, info.model, table.heading()))?;
    }
    let mut records: Vec<Record> = vec![];
    for ((workload, prepared), names) in workloads.iter().zip(prepared).zip(names) {
        let first = records.len();
        let outcomes = names.into_iter().zip(prepared.measure(options.rotate));
        records.extend(outcomes.map(|(name, outcome)| Record { name, suite: workload.suite.clone(), outcome }));
        if options.paced {
            say(serde_json::Value::from_iter(
                (first..records.len()).map(|index| json::benchmark(&records[index], index)),
            ))?;
            let _ = io::stdin().read_line(&mut String::new());
        } else {
            records[first..].iter().try_for_each(|record| say(table.row(record)))?;
        }
        if records[first..].iter().any(|record| record.outcome.as_ref().is_err_and(|failure| failure.device_failed)) {
            note("the device has failed, so no more is timed");
            break;
        } else if output::is_closed() && options.json.is_none() && options.plot.is_none() {
            break;
        }
    }
    report(options, &records, info)?;
    Ok(records.iter().all(|record| record.outcome.is_ok()))
}

/// For each workload, a job for each `--schedule`.
fn jobs(options: &Bench, workloads: &[Workload], device: &dyn Device, cache: &Cache) -> Result<Vec<Vec<Job>>, Error> {
    let schedules = options.schedule.iter().map(|items| job::parse_schedule("--schedule", items).map(Some));
    let schedules: Vec<_> = schedules.pad_using(1, |_| Ok(None)).try_collect()?;
    let tunings = options.problem.read_tunings(cache)?;
    let job = |workload: &Workload, schedule| {
        let job = workload.job(device.info(), options.device.target.as_deref(), schedule)?;
        let tunings = tunings.of(&job.program, &job.destination);
        Ok(job.tuned(&tunings).capped_for(options.problem.max_workspace, device))
    };
    workloads
        .iter()
        .map(|workload| schedules.iter().map(|schedule| job(workload, schedule.as_ref())).collect())
        .collect()
}

/// The name of each of a workload's records.
fn names(workload: &Workload, schedules: usize) -> Vec<String> {
    match schedules {
        0 | 1 => vec![workload.name.clone()],
        _ => (1..=schedules).map(|number| format!("{}/schedule:{number}", workload.name)).collect(),
    }
}

fn report(options: &Bench, records: &[Record], device: &DeviceInfo) -> Result<(), Error> {
    if !options.paced {
        table::suite_means(records).into_iter().try_for_each(say)?;
    }
    if let Some(path) = &options.json {
        files::write(path, json::report(records, device).as_bytes())?;
    }
    if let Some(path) = &options.plot {
        let bandwidth = Destination::of_device(device, options.device.target.as_deref())?.target.speeds.bandwidth;
        files::write(path, plot::roofline(records, &device.model, bandwidth).as_bytes())?;
    }
    let failed = records.iter().filter(|record| record.outcome.is_err()).count();
    if failed > 0 {
        note(format!("{failed} of {} failed", records.len()));
    }
    Ok(())
}
