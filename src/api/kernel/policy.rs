//! When a shape gets a kernel of its own. Counts and estimates decide, and never the clock, so every run decides alike.

use super::recent::Recent;
use crate::api::warning::warn;
use einsmith_compiler::Cap;
use einsmith_compiler::target::{Backend, Target};
use einsmith_runtime::{Binding, Device};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{env, str::FromStr};

const VARIABLE: &str = "EINSMITH_SPECIALIZE";
/// The share of a general kernel's time that a shape's own kernel is expected to save.
const SAVING: f64 = 0.4;
/// The seconds that one statement takes to compile for a CPU, and for a GPU with its driver's share.
const COMPILING: [f64; 2] = [0.03, 0.1];
/// The shapes whose calls are counted, and those whose own kernels stay loaded.
const MOST_COUNTED: usize = 16_384;
pub(super) const MOST_OWN: usize = 1024;

/// Which shapes get a kernel of their own. The others run general kernels, which take any extents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
pub enum Specialize {
    /// Those whose calls so far would have saved the time that compiling takes.
    #[default]
    Auto,
    /// Every shape, at its first call.
    Always,
    /// Only those that no general kernel can take.
    Never,
}

impl FromStr for Specialize {
    type Err = String;

    fn from_str(text: &str) -> Result<Specialize, String> {
        match text {
            "auto" => Ok(Specialize::Auto),
            "always" => Ok(Specialize::Always),
            "never" => Ok(Specialize::Never),
            _ => Err(format!("`{text}` is not `auto`, `always` or `never`")),
        }
    }
}

impl Specialize {
    /// What `EINSMITH_SPECIALIZE` says.
    pub(crate) fn of_environment() -> Specialize {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let Some(text) = env::var(VARIABLE).ok().filter(|text| !text.trim().is_empty()) else {
            return Specialize::Auto;
        };
        text.trim().parse().unwrap_or_else(|reason| {
            if !HAS_WARNED.swap(true, Relaxed) {
                warn(format!("in {VARIABLE}, {reason}, so the setting is `auto`"));
            }
            Specialize::Auto
        })
    }
}

/// Why a binding is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// For one call, which is counted.
    Call,
    /// For a call of a shape that has outgrown its general kernels.
    Hot,
    /// For any number of calls, by a program that may also bind one shape after another.
    Bind,
    /// For any number of calls. A graph may be being captured.
    Prepare,
}

/// All that decides which kernels serve a problem.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub specialize: Specialize,
    pub occasion: Occasion,
    pub max_workspace: Option<u64>,
}

impl Policy {
    /// Whether a shape gets its own kernel whatever its count. `is_favoured` says so of the shape itself.
    pub fn is_at_once(self, is_favoured: impl FnOnce() -> bool) -> bool {
        match self.specialize {
            Specialize::Auto => matches!(self.occasion, Occasion::Hot | Occasion::Prepare) || is_favoured(),
            Specialize::Always => true,
            Specialize::Never => false,
        }
    }

    /// Unloading a kernel waits for its device, which would ruin a capture.
    pub fn may_unload(self) -> bool {
        matches!(self.occasion, Occasion::Call | Occasion::Hot)
    }

    pub fn cap(self, device: &dyn Device) -> Cap {
        self.max_workspace.map_or_else(|| Cap::Free(device.free_bytes()), Cap::Given)
    }
}

/// The calls that a shape has yet to make on general kernels.
pub(super) struct Account(AtomicU64);

impl Account {
    pub fn new(calls: u64) -> Account {
        Account(calls.into())
    }

    /// Counts a call, and says whether the shape has earned its own kernel with it.
    pub fn count(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }
}

/// The accounts of the shapes that were called last.
pub(super) struct Ledger<K>(Recent<K, Arc<Account>, MOST_COUNTED>);

impl<K: Hash + Eq + Clone> Ledger<K> {
    pub fn new() -> Ledger<K> {
        Ledger(Recent::default())
    }

    /// Counts a call of a shape that may make so many `calls` on general kernels. `None` if it has now made them.
    pub fn admit(&self, shape: &K, calls: u64) -> Option<Arc<Account>> {
        let account = self.0.get_or_put(shape.clone(), Arc::new(Account::new(calls)));
        self.0.trim();
        (!account.count()).then_some(account)
    }

    /// Notes that a shape has its own kernel, which it must earn again if that is ever forgotten.
    pub fn close(&self, shape: &K) {
        self.0.remove(shape);
    }
}

/// The calls on general kernels that take `seconds`, after which compiling so many `statements` would have paid.
pub(super) fn break_even(target: &Target, statements: usize, seconds: f64) -> u64 {
    let compiling = COMPILING[usize::from(target.backend != Backend::Host)] * statements as f64;
    (compiling / (SAVING * seconds)) as u64
}

/// The kernels that serve a problem for now.
#[derive(Clone)]
pub struct Choice {
    /// Their launches.
    pub binding: Binding,
    pub(super) account: Option<Arc<Account>>,
}

impl Choice {
    pub(super) fn lasting(binding: Binding) -> Choice {
        Choice { binding, account: None }
    }

    /// Whether the shape may yet get a kernel of its own.
    pub fn is_provisional(&self) -> bool {
        self.account.is_some()
    }

    /// Counts a further call. If that has earned the shape its own kernel, choose again, with [`Occasion::Hot`].
    pub fn is_outgrown(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.count())
    }
}
