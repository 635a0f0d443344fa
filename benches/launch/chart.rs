//! Launch times as a bar chart.

use std::time::Duration;

const ROW: usize = 28;
const LABELS: f64 = 130.0;
const BARS: f64 = 430.0;

/// The scale is linear, and ends at 15 times the fastest jail. Longer bars are cut short.
pub fn draw(times: &[(String, Duration)]) -> String {
    let mut times: Vec<_> =
        times.iter().map(|(name, time)| (name, time.as_secs_f64() * 1e3)).collect();
    times.sort_by(|a, b| a.1.total_cmp(&b.1));
    let end = times[1].1 * 15.0;
    let height = (times.len() + 1) * ROW + 12;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='{height}' \
         font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='10' y='20' font-weight='bold'>Time to run /bin/true with an allowlist (median)</text>\n"
    );
    for ((name, time), row) in times.iter().zip(1..) {
        let (top, width) = (row * ROW + 6, time.min(end) / end * BARS);
        let colour = if *name == "vis-jail" { "#1a7f37" } else { "#afb8c1" };
        let cut = if *time > end { "… " } else { "" };
        svg += &format!(
            "<text x='{0}' y='{line}' text-anchor='end'>{name}</text>\
             <rect x='{LABELS}' y='{top}' width='{width:.1}' height='18' fill='{colour}'/>\
             <text x='{1:.1}' y='{line}'>{cut}{time:.1} ms</text>\n",
            LABELS - 8.0,
            LABELS + width + 6.0,
            line = top + 14,
        );
    }
    svg + "</svg>\n"
}
