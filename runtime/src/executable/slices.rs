//! Launches that repeat for each slice.
//!
//! A call can have millions of slices, so each is evaluated when its turn comes, and none is kept.

use super::resolve::{Addresses, Resolver};
use crate::manifest::Repeat;
use crate::workspace::Layout;
use crate::{CallError, DeviceError, Executable, Prepared, Problem, Stream, progress};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A [`Repeat`] of a variant, for one problem.
pub struct Slices {
    executable: Executable,
    variant: usize,
    repeat: usize,
    problem: Problem,
    /// The slices along each cut, and in all.
    counts: Vec<u64>,
    pub total: u64,
    ways: u64,
    workers: u64,
}

/// [`Slices`] at one call's addresses.
pub struct PreparedSlices {
    pub slices: Arc<Slices>,
    pub parameters: Vec<(u64, Range<u64>)>,
    pub layout: Arc<Layout>,
    pub workspace: u64,
}

impl Slices {
    /// Evaluates the first slice and the last, so that most of what can fail does so before any launch.
    pub fn new(executable: &Executable, variant: usize, repeat: usize, whole: &Resolver) -> Result<Slices, CallError> {
        let given = &executable.manifest().variants[variant].repeats[repeat];
        let counts: Vec<_> = given.counts.iter().map(|count| whole.natural(count)).collect::<Result<_, _>>()?;
        let total = counts.iter().try_fold(1u64, |total, &count| total.checked_mul(count));
        let total = total.filter(|&total| total < 1 << 62).ok_or_else(|| whole.overflow())?;
        let (ways, workers) = (whole.natural(&given.ways)?.max(1), whole.natural(&given.workers)?.max(1));
        let (executable, problem) = (executable.clone(), whole.problem.clone());
        let slices = Slices { executable, variant, repeat, problem, counts, total, ways, workers };
        let mut resolver = slices.resolver();
        for slice in [0, total.saturating_sub(1)].into_iter().filter(|_| total > 0) {
            slices.enter(&mut resolver, 0, slice)?;
            let launches = &slices.executable.manifest().variants[variant].launches;
            for launch in slices.repeat().launches.clone() {
                resolver.step(&launches[launch], &slices.executable.modules(variant)?[launch])?;
            }
        }
        Ok(slices)
    }

    fn repeat(&self) -> &Repeat {
        &self.executable.manifest().variants[self.variant].repeats[self.repeat]
    }

    fn resolver(&self) -> Resolver<'_> {
        let (signature, units) = (self.executable.signature(), self.executable.device().info().units);
        let windows = &self.executable.manifest().variants[self.variant].windows;
        Resolver { signature, windows, problem: self.problem.clone(), units }
    }

    /// Gives `resolver` the further extents of the slice numbered `slice`.
    fn enter(&self, resolver: &mut Resolver, way: u64, mut slice: u64) -> Result<(), CallError> {
        let extents = &mut resolver.problem.extents;
        extents.truncate(self.problem.extents.len());
        extents.push(way as i64);
        let first = extents.len();
        for count in self.counts.iter().rev() {
            extents.push((slice % count) as i64);
            slice /= count;
        }
        extents[first..].reverse();
        for value in &self.repeat().values {
            let value = resolver.integer(value)?;
            resolver.problem.extents.push(value);
        }
        Ok(())
    }
}

impl PreparedSlices {
    /// Runs the slices of `way` in order.
    ///
    /// # Safety
    /// As [`Prepared::launch`]. No other thread is `worker`.
    unsafe fn run(
        &self,
        resolver: &mut Resolver,
        way: u64,
        worker: u64,
        done: &AtomicU64,
        stream: Stream,
    ) -> Result<(), CallError> {
        let PreparedSlices { slices, parameters, layout, workspace } = self;
        let (executable, addresses) =
            (&slices.executable, Addresses { parameters, temporaries: &layout.places, workspace: *workspace, worker });
        let (launches, modules) =
            (&executable.manifest().variants[slices.variant].launches, executable.modules(slices.variant)?);
        let bound = |way: u64| (u128::from(slices.total) * u128::from(way) / u128::from(slices.ways)) as u64;
        for slice in bound(way)..bound(way + 1) {
            slices.enter(resolver, way, slice)?;
            for launch in slices.repeat().launches.clone() {
                let Some(step) = resolver.step(&launches[launch], &modules[launch])? else { continue };
                // SAFETY: the caller vouches for the memory.
                unsafe { step.prepare(&**executable.device(), &addresses)?.launch(stream) }?;
            }
            progress::set(done.fetch_add(1, Relaxed) + 1);
            if crate::interrupt::is_requested() {
                return Err(DeviceError::Interrupted.into());
            }
        }
        Ok(())
    }
}

impl Prepared for PreparedSlices {
    unsafe fn launch(&self, stream: Stream) -> Result<(), DeviceError> {
        let (slices, next, done) = (&self.slices, AtomicU64::new(0), AtomicU64::new(progress::slices()));
        let work = |worker: u64| {
            let mut resolver = slices.resolver();
            while let way = next.fetch_add(1, Relaxed)
                && way < slices.ways
            {
                // SAFETY: the caller vouches for the memory, and the device gives each worker to one thread.
                unsafe { self.run(&mut resolver, way, worker, &done, stream) }.map_err(CallError::into_fault)?;
            }
            Ok(())
        };
        slices.executable.device().share(slices.workers.min(slices.ways), &work)?;
        progress::set(done.into_inner());
        Ok(())
    }
}

impl CallError {
    /// This error of a slice that was encoded while the call ran.
    pub(super) fn into_fault(self) -> DeviceError {
        if let CallError::Device(error) = self { error } else { DeviceError::Fault(self.to_string()) }
    }
}
