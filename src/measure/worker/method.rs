//! How a worker checks and times kernels.

use crate::api::Error;
use crate::api::error::one_line;
use crate::api::job::Job;
use crate::measure::harness::{Data, Effort, Harness, ROTATED_MEGABYTES};
use einsmith_compiler::reference::Expected;
use einsmith_runtime::Binding;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A problem's data, its oracle, and a way of timing. A value is sent to the worker with each problem.
pub(crate) trait Method: Serialize + DeserializeOwned + Send + 'static {
    /// The options of `einsmith worker` that make it serve this method.
    const FLAGS: &[&str];
    /// The size of all the copies of the inputs; 0 for one copy.
    const ROTATED_MEGABYTES: u32;

    /// The right results.
    type Oracle: Send;
    /// What is sent with each kernel.
    type Options: Serialize + DeserializeOwned + Send;
    type Outcome: Serialize + DeserializeOwned;

    fn data(&self, job: &Job) -> Data;

    fn oracle(&self, data: &Data) -> Result<Self::Oracle, Error>;

    /// Checks a kernel and, if its results are right, times it. The inputs are whole afterwards.
    fn measure(
        &self,
        harness: &Harness,
        oracle: &Self::Oracle,
        kernel: &Binding,
        options: Self::Options,
    ) -> Result<Self::Outcome, Error>;
}

/// The method of `tune`: random inputs, the reference evaluator, and the median time on rotated inputs.
#[derive(Serialize, Deserialize)]
pub(crate) struct RandomInputs;

/// The time of a kernel whose result was right.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Measurement {
    /// One launch, on warm caches.
    pub(crate) rough: f64,
    /// The median of several on rotated inputs, unless the kernel was too slow to be worth that.
    pub(crate) seconds: Option<f64>,
}

impl Method for RandomInputs {
    const FLAGS: &[&str] = &[];
    const ROTATED_MEGABYTES: u32 = ROTATED_MEGABYTES;

    type Oracle = Vec<Expected>;
    /// The seconds past which a kernel is timed only roughly.
    type Options = f64;
    /// The time, or how the result is wrong.
    type Outcome = Result<Measurement, String>;

    fn data(&self, job: &Job) -> Data {
        Data::random(&job.program, &job.problem, 0)
    }

    fn oracle(&self, data: &Data) -> Result<Vec<Expected>, Error> {
        Ok(data.expected_sample()?)
    }

    fn measure(
        &self,
        harness: &Harness,
        expected: &Vec<Expected>,
        kernel: &Binding,
        slow: f64,
    ) -> Result<Self::Outcome, Error> {
        let rough = match harness.verify(kernel, expected)? {
            Ok(rough) => rough,
            Err(mismatch) => return Ok(Err(one_line(&mismatch))),
        };
        let timings = (rough <= slow).then(|| harness.time(&[(kernel, rough)], Effort::QUICK)).transpose()?;
        Ok(Ok(Measurement { rough, seconds: timings.map(|timings| timings[0].seconds) }))
    }
}
