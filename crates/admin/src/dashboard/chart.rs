//! Stacked bars, as inline SVG. Widths are percentages, so that it fills any screen while its text keeps its size.

use maud::{Markup, html};
use oncehook::status::{Bucket, Span};

use super::format::number;

pub const SERIES: [&str; 4] = ["accepted", "duplicate", "refused", "failed"];
const TOP: f64 = 10.0;
const BASE: f64 = 150.0;
/// One refusal among a million events must still show.
const LEAST_HEIGHT: f64 = 2.0;

pub fn counts(bucket: &Bucket) -> [i64; 4] {
    [bucket.accepted, bucket.duplicate, bucket.refused, bucket.failed]
}

/// The smallest round number, with a whole half, that is at least `peak`.
fn ceiling(peak: i64) -> i64 {
    (0..18)
        .flat_map(|power| [2, 4, 6, 8, 10].map(|step| step * 10_i64.pow(power)))
        .find(|top| *top >= peak)
        .unwrap_or(peak)
}

pub fn chart(buckets: &[Bucket], span: Span) -> Markup {
    let top = ceiling(buckets.iter().map(|bucket| counts(bucket).iter().sum()).max().unwrap_or(0));
    let percent = |slots: f64| format!("{:.3}%", slots * 100.0 / buckets.len() as f64);
    let height = |count: i64| count as f64 / top as f64 * (BASE - TOP);
    let (label_every_s, label) = match span {
        Span::Hour => (15 * 60, "%R"),
        Span::Day => (6 * 3600, "%R"),
        Span::Week => (24 * 3600, "%a"),
    };
    let bar = |slot: f64, bucket: &Bucket| {
        let (mut y, series) = (BASE, SERIES.into_iter().zip(counts(bucket)));
        let stacked = series.clone().filter(|(_, count)| *count > 0).map(|(name, count)| {
            let height = height(count).max(LEAST_HEIGHT);
            y -= height;
            (name, y, height)
        });
        html! {
            g {
                title {
                    (bucket.at.strftime("%b %-d, %R")) @for (name, count) in series { "\n" (number(count)) " " (name) }
                }
                rect .slot x=(percent(slot)) width=(percent(1.0)) y=(TOP) height=(BASE - TOP) {}
                @for (name, y, height) in stacked {
                    rect class=(name) x=(percent(slot + 0.15)) width=(percent(0.7)) y=(format!("{y:.1}"))
                        height=(format!("{height:.1}")) {}
                }
            }
            @if bucket.at.as_second() % label_every_s == 0 {
                text x=(percent(slot + 0.5)) y=(BASE + 18.0) text-anchor="middle" { (bucket.at.strftime(label)) }
            }
        }
    };
    html! {
        svg .chart height="172" role="img" aria-label="Accepted, duplicate, refused and failed webhooks over time" {
            @for level in [0, top / 2, top] {
                @let y = BASE - height(level);
                line x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-8" y=(y + 4.0) text-anchor="end" { (short(level)) }
            }
            @for (slot, bucket) in buckets.iter().enumerate() { (bar(slot as f64, bucket)) }
        }
    }
}

/// For round numbers.
fn short(level: i64) -> String {
    match level {
        ..1000 => level.to_string(),
        1000..1_000_000 => format!("{}k", level / 1000),
        _ => format!("{}M", level / 1_000_000),
    }
}
