//! A target's speeds on the card at hand.
//!
//! A row's [`Speeds`] are what one product sustains. Another card is taken to reach the same share of its own rating, so
//! no table needs to know how many bits a kind of memory moves in a cycle.

use super::{KIB, Speeds, Target};
use einsmith_runtime::{Rating, fork};

/// The rating of the product that each GPU's row describes: its clock and its memory's in MHz, the width of its bus, and
/// its L2 in KiB. That is 0 where the row's cache is a later one, which the driver does not report.
const RATINGS: [(&str, [u32; 4]); 11] = [
    ("sm_80", [1410, 1593, 5120, 40 * KIB]),
    ("sm_86", [1695, 9751, 384, 6 * KIB]),
    ("sm_89", [2520, 10501, 384, 72 * KIB]),
    ("sm_90a", [1980, 2619, 5120, 50 * KIB]),
    ("sm_100a", [1965, 3996, 7680, 126 * KIB]),
    ("sm_120a", [2407, 14001, 512, 96 * KIB]),
    ("gfx90a", [1700, 1600, 4096, 8 * KIB]),
    ("gfx942", [2100, 1300, 8192, 4 * KIB]),
    ("gfx950", [2400, 2000, 8192, 4 * KIB]),
    ("gfx1100", [2500, 1250, 384, 0]),
    ("gfx1201", [2970, 1258, 256, 0]),
];

impl Target {
    /// This target with the speeds of a card of `units` and `rating`. What that does not say stays as the row has it.
    pub fn on_card(&'static self, units: u32, rating: Rating) -> &'static Target {
        /// Each target that was asked for, with what it became. There is one for each kind of card in the machine.
        static MADE: fork::Mutex<Vec<(&Target, &Target)>> = fork::Mutex::new(Vec::new());
        let Some(speeds) = self.speeds_on(units, rating).filter(|speeds| *speeds != self.speeds) else { return self };
        let mut made = MADE.lock();
        if let Some((_, known)) = made.iter().find(|(row, it)| std::ptr::eq(*row, self) && it.speeds == speeds) {
            return known;
        }
        let new = Box::leak(Box::new(Target { speeds, ..self.clone() }));
        made.push((self, new));
        new
    }

    fn speeds_on(&self, units: u32, rating: Rating) -> Option<Speeds> {
        let (_, row) = RATINGS.iter().find(|(name, _)| *name == self.name && rating != Rating::default())?;
        let [clock, memory_clock, bus, cache] = row.map(f64::from);
        let ratio = |own: f64, typical: f64| if own > 0.0 && typical > 0.0 { own / typical } else { 1.0 };
        let wires = f64::from(rating.memory_kilohertz) * f64::from(rating.bus_bits);
        Some(Speeds {
            units,
            clock: self.speeds.clock * ratio(rating.clock_kilohertz.into(), 1e3 * clock),
            bandwidth: self.speeds.bandwidth * ratio(wires, 1e3 * memory_clock * bus),
            cache: (self.speeds.cache as f64 * ratio(rating.cache_bytes.into(), 1024.0 * cache)).round() as u64,
            ..self.speeds
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Backend;

    const H100: Rating =
        Rating { clock_kilohertz: 1_980_000, memory_kilohertz: 2_619_000, bus_bits: 5120, cache_bytes: 50 << 20 };

    #[test]
    fn every_gpu_has_a_rating() {
        let gpus = Target::all().iter().filter(|target| matches!(target.backend, Backend::Nvptx(_) | Backend::Amdgpu));
        assert!(gpus.map(|target| target.name).eq(RATINGS.map(|(name, _)| name)));
    }

    #[test]
    fn the_card_of_the_row_and_one_that_says_nothing_get_the_row() {
        let row = Target::named("sm_90a").unwrap();
        assert!(std::ptr::eq(row.on_card(132, H100), row));
        assert!(std::ptr::eq(row.on_card(3, Rating::default()), row));
        assert!(std::ptr::eq(row.on_card(132, Rating { bus_bits: 0, ..H100 }), row));
    }

    #[test]
    fn another_card_reaches_the_same_share_of_its_rating() {
        let row = Target::named("sm_90a").unwrap();
        let h200 = Rating { memory_kilohertz: 3_201_000, bus_bits: 6016, cache_bytes: 60 << 20, ..H100 };
        let Speeds { clock, bandwidth, cache, .. } = row.on_card(132, h200).speeds;
        assert_eq!((clock, (bandwidth / 1e9).round(), cache), (row.speeds.clock, 4308.0, 60 << 20));
        assert!(std::ptr::eq(row.on_card(132, h200), row.on_card(132, h200)));
        let pcie = row.on_card(114, Rating { clock_kilohertz: 1_755_000, memory_kilohertz: 1_593_000, ..H100 }).speeds;
        assert_eq!((pcie.units, (pcie.clock / 1e6).round(), (pcie.bandwidth / 1e9).round()), (114, 1758.0, 1825.0));
    }
}
