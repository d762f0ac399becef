//! The roofline plot, as SVG.

use super::{Measurement, Record};
use itertools::Itertools;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 560.0;
const MARGIN: f64 = 64.0;
/// A palette that people with any common colour blindness can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
/// With more points than this, names would cover each other and appear on hovering only.
const MOST_LABELS: usize = 12;

/// A logarithmic axis over whole decades.
struct LogScale {
    decades: (i32, i32),
    pixels: (f64, f64),
}

impl LogScale {
    fn covering(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> LogScale {
        let (low, high) = values.map(f64::log10).minmax().into_option().unwrap_or_default();
        LogScale { decades: ((low - 0.05).floor() as i32, (high + 0.05).ceil() as i32), pixels }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value.log10() - f64::from(self.decades.0)) / f64::from(self.decades.1 - self.decades.0);
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.decades.0..=self.decades.1).map(|decade| 10f64.powi(decade))
    }
}

/// Each measurement's speed against its arithmetic intensity, under the roofs of a device with this `bandwidth`.
pub(crate) fn roofline(records: &[Record], device: &str, bandwidth: f64) -> String {
    let points = records.iter().filter_map(|record| Some((record, record.outcome.as_ref().ok()?)));
    let points =
        points.filter(|(_, point)| point.teraflops().is_normal() && intensity(point).is_normal()).collect_vec();
    let slope = bandwidth / 1e12;
    let x = LogScale::covering(points.iter().map(|(_, point)| intensity(point)), (MARGIN, WIDTH - MARGIN / 2.0));
    let speeds = points.iter().flat_map(|(_, point)| [point.teraflops(), roof(point)]);
    let y = LogScale::covering(speeds, (HEIGHT - MARGIN, MARGIN));

    let mut svg = frame(&x, &y, device);
    let peaks = points.iter().filter(|(_, point)| roof(point) < 0.99 * slope * intensity(point));
    let peaks =
        peaks.map(|(_, point)| roof(point)).sorted_by(f64::total_cmp).dedup_by(|a, b| b / a < 1.01).collect_vec();
    let corner = |axis: &LogScale| (10f64.powi(axis.decades.0), 10f64.powi(axis.decades.1));
    let ((left, right), (bottom, top)) = (corner(&x), corner(&y));
    let line = |from: (f64, f64), to: (f64, f64)| {
        line((x.place(from.0), y.place(from.1)), (x.place(to.0), y.place(to.1)), "#444")
    };
    let (start, end) = (left.max(bottom / slope), right.min(top / slope));
    svg.extend((start < end).then(|| line((start, start * slope), (end, end * slope))));
    for peak in peaks {
        svg.push(line((left.max(peak / slope), peak), (right, peak)));
        svg.push(text((x.pixels.1 - 4.0, y.place(peak) - 5.0), "end", &format!("{} TFLOP/s", super::figure(peak))));
    }

    let suites = points.iter().map(|(record, _)| &record.suite).unique().collect_vec();
    for (row, (suite, colour)) in suites.into_iter().zip(COLOURS.iter().cycle()).enumerate() {
        if !suite.is_empty() {
            let place = (MARGIN + 16.0, MARGIN + 18.0 * (row + 1) as f64);
            svg.extend([dot(place, colour, suite), text((place.0 + 10.0, place.1 + 4.0), "start", suite)]);
        }
        for (record, point) in points.iter().filter(|(record, _)| record.suite == *suite) {
            let place = (x.place(intensity(point)), y.place(point.teraflops()));
            svg.push(dot(place, colour, &format!("{}: {:.2} of the floor", record.name, point.share_of_floor())));
            svg.extend((points.len() <= MOST_LABELS).then(|| text((place.0, place.1 + 17.0), "middle", &record.name)));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}

fn intensity(point: &Measurement) -> f64 {
    point.summary.operations / point.summary.bytes
}

/// The speed at the floor, in TFLOP/s.
fn roof(point: &Measurement) -> f64 {
    point.summary.operations / point.summary.floor / 1e12
}

/// The opening tag, the grid and the captions.
fn frame(x: &LogScale, y: &LogScale, device: &str) -> Vec<String> {
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text((WIDTH / 2.0, MARGIN / 2.0), "middle", &format!("Roofline of {device}")),
        text((WIDTH / 2.0, HEIGHT - MARGIN / 3.0), "middle", "operations per byte"),
        text((MARGIN, MARGIN - 16.0), "middle", "TFLOP/s"),
    ];
    for tick in x.ticks() {
        svg.push(line((x.place(tick), y.pixels.0), (x.place(tick), y.pixels.1), "#ddd"));
        svg.push(text((x.place(tick), y.pixels.0 + 18.0), "middle", &(tick as f32).to_string()));
    }
    for tick in y.ticks() {
        svg.push(line((x.pixels.0, y.place(tick)), (x.pixels.1, y.place(tick)), "#ddd"));
        svg.push(text((x.pixels.0 - 6.0, y.place(tick) + 4.0), "end", &(tick as f32).to_string()));
    }
    svg
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), colour: &str) -> String {
    format!(r#"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}" stroke="{colour}"/>"#)
}

fn dot((x, y): (f64, f64), colour: &str, title: &str) -> String {
    format!(
        r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{colour}" opacity="0.8"><title>{}</title></circle>"#,
        escape(title)
    )
}

fn text((x, y): (f64, f64), anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(words))
}

/// XML cannot hold control characters, even escaped.
fn escape(words: &str) -> String {
    words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ")
}
