//! Gathers each row's figures over the rounds, and prints their medians as Markdown.

use std::fmt;
use std::time::Duration;

use crate::load::Measured;

#[derive(Clone, Copy)]
enum Unit {
    PerSecond,
    Milliseconds,
    Megabytes,
    /// The label says of what.
    Plain,
}

#[derive(Clone, Copy)]
pub struct Figure {
    value: f64,
    unit: Unit,
    p99_ms: Option<f64>,
}

impl Figure {
    pub fn rate(count: u64, elapsed: Duration) -> Self {
        Self { value: count as f64 / elapsed.as_secs_f64(), unit: Unit::PerSecond, p99_ms: None }
    }

    pub fn plain(value: f64) -> Self {
        Self { value, unit: Unit::Plain, p99_ms: None }
    }

    pub fn bytes(bytes: u64) -> Self {
        Self { value: bytes as f64 / 1e6, unit: Unit::Megabytes, p99_ms: None }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self { value: time.as_secs_f64() * 1e3, unit: Unit::Milliseconds, p99_ms: None }
    }
}

impl From<Measured> for Figure {
    fn from(run: Measured) -> Self {
        Self { p99_ms: Some(Self::from(run.p99).value), ..Self::rate(run.answered, run.elapsed) }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::PerSecond => "/s",
            Unit::Milliseconds => " ms",
            Unit::Megabytes => " MB",
            Unit::Plain => "",
        };
        write!(f, "{}{unit}", number(self.value))?;
        self.p99_ms.map_or(Ok(()), |p99| write!(f, " (p99 {} ms)", number(p99)))
    }
}

/// Three digits, or more if they are all before the point.
pub fn number(value: f64) -> String {
    match value.round() as u64 {
        0..100 => format!("{value:.*}", (2.0 - value.log10().floor()).min(3.0) as usize),
        whole => grouped(whole),
    }
}

pub fn grouped(whole: u64) -> String {
    if whole < 1000 { whole.to_string() } else { format!("{},{:03}", grouped(whole / 1000), whole % 1000) }
}

/// A bound on the ratio, or on our own figure if nothing is compared.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

struct Row {
    label: String,
    rival: String,
    target: Target,
    ours: Vec<Figure>,
    theirs: Vec<Figure>,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

fn typical(figures: &[Figure]) -> Option<Figure> {
    let value = median(figures.iter().map(|figure| figure.value))?;
    Some(Figure { value, p99_ms: median(figures.iter().filter_map(|figure| figure.p99_ms)), ..figures[0] })
}

impl Row {
    fn cells(&self) -> [String; 6] {
        let (ours, theirs) = (typical(&self.ours).expect("a row has a round"), typical(&self.theirs));
        let ratio = median(self.ours.iter().zip(&self.theirs).map(|(ours, theirs)| ours.value / theirs.value));
        let judged = ratio.unwrap_or(ours.value);
        let judge = |sign, value, met| {
            let bound = ratio.map_or(Figure { value, ..ours }.to_string(), |_| format!("{value}×"));
            format!("{sign} {bound}: {}", if met { "met" } else { "**missed**" })
        };
        let target = match self.target {
            Target::AtLeast(bound) => judge('≥', bound, judged >= bound),
            Target::AtMost(bound) => judge('≤', bound, judged <= bound),
            Target::None => String::new(),
        };
        let theirs = theirs.map(|figure| figure.to_string()).unwrap_or_default();
        let ratio = ratio.map(|ratio| format!("{}×", number(ratio))).unwrap_or_default();
        [self.label.clone(), ours.to_string(), self.rival.clone(), theirs, ratio, target]
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
}

impl Table {
    /// Adds one round's figures, ours and the rival's, to the row with this label and rival.
    pub fn compare<F: Into<Figure>>(&mut self, label: &str, ours: F, rival: &str, theirs: F, target: Target) {
        let (ours, theirs) = (ours.into(), theirs.into());
        eprintln!("  {label}: {ours}; {rival}: {theirs}");
        self.row(label, rival, target, ours).theirs.push(theirs);
    }

    pub fn record(&mut self, label: &str, ours: impl Into<Figure>, target: Target) {
        let ours = ours.into();
        eprintln!("  {label}: {ours}");
        self.row(label, "", target, ours);
    }

    fn row(&mut self, label: &str, rival: &str, target: Target, ours: Figure) -> &mut Row {
        let index = self.rows.iter().position(|row| row.label == label && row.rival == rival).unwrap_or_else(|| {
            self.rows.push(Row { label: label.into(), rival: rival.into(), target, ours: vec![], theirs: vec![] });
            self.rows.len() - 1
        });
        self.rows[index].ours.push(ours);
        &mut self.rows[index]
    }
}

impl fmt::Display for Table {
    /// Leaves out the columns that no row fills.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<_> = self.rows.iter().map(Row::cells).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let filled: Vec<_> = (0..6).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let head = [["Measure", "Result", "Compared with", "Its result", "Ratio", "Target"], ["---"; 6]];
        for row in head.map(|row| row.map(String::from)).iter().chain(&rows) {
            writeln!(f, "| {} |", filled.iter().map(|&column| row[column].as_str()).collect::<Vec<_>>().join(" | "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_of_each_rounds_ratio() {
        let (mut table, rate) = (Table::default(), |count| Figure::rate(count, Duration::from_secs(1)));
        for (ours, theirs) in [(1000, 500), (30_000, 20_000), (40_000, 1000)] {
            table.compare("Events", rate(ours), "a peer", rate(theirs), Target::AtLeast(3.0));
        }
        let row = "| Events | 30,000/s | a peer | 1,000/s | 2.00× | ≥ 3×: **missed** |";
        assert_eq!(table.to_string().lines().last(), Some(row));
    }
}
