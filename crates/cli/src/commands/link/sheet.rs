//! Reads links from CSV as spreadsheets save it, and refuses the ids that they mangle.

use std::collections::HashMap;
use std::sync::LazyLock;

use csv::{ReaderBuilder, StringRecord, Trim};
use oncehook::Mode;
use oncehook::ledger::Fact;
use oncehook::ledger::providers::{self, Customers};
use regex_lite::Regex;

const COLUMNS: [&str; 3] = ["provider", "customer", "subject"];
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the heading may be, under titles and notes.
const HEADING_WITHIN: usize = 50;

/// What a spreadsheet makes of a long or formatted number: 1.23E+11, 1,234, 1 234 or 1234.00.
static MANGLED: LazyLock<Regex> = LazyLock::new(|| {
    let forms = r"\d([.,]\d+)?[eE]\+\d+|\d[.,]\d+[eE]\d+|\d{1,3}([.,' \x{a0}\x{202f}’]\d{3})+([.,]0+)?|\d+[.,]0+";
    Regex::new(&format!("^({forms})$")).expect("the pattern is valid")
});
/// What a failed look-up or an export leaves in place of an id.
const PLACEHOLDERS: [&str; 8] = ["#n/a", "n/a", "#ref!", "#value!", "#name?", "#error!", "null", "\\n"];

/// Each fault, with its line.
pub type Faults = Vec<(usize, String)>;

/// A fact for each customer, or else everything that is wrong.
pub fn read(text: &str, mode: Mode) -> Result<Vec<Fact>, Faults> {
    // The reader's positions count only line feeds.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let table = DELIMITERS.into_iter().find_map(|delimiter| {
        let mut rows = rows(&text, delimiter);
        let heading = rows.by_ref().take(HEADING_WITHIN).find(|(_, row)| columns(row).is_some())?;
        Some((heading, rows))
    });
    let ((line, heading), rows) =
        table.ok_or_else(|| vec![(1, "no row names the columns provider, customer and subject".into())])?;
    let at = columns(&heading).expect("that is how it was found");
    if let Some(name) = COLUMNS.into_iter().find(|name| heading.iter().filter(|cell| names(cell, name)).count() > 1) {
        return Err(vec![(line, format!("two columns are named `{name}`"))]);
    }

    let (mut links, mut faults, mut seen) = (Vec::new(), Faults::new(), HashMap::new());
    for (line, row) in rows.filter(|(_, row)| row.iter().any(|cell| !cell.is_empty()) && columns(row) != Some(at)) {
        let [provider, customer, subject] = at.map(|column| as_text(row.get(column).unwrap_or_default()));
        let link = if row.iter().skip(heading.len()).any(|cell| !cell.is_empty()) {
            Err("it has more cells than the heading; put a cell that holds the separator in quotes".into())
        } else if row.len() == 1 {
            Err(format!("`{}` lacks the heading's separator; correct the line, or remove it", shown(&row[0])))
        } else {
            link(mode, provider, customer, subject)
        };
        match link {
            Err(fault) => faults.push((line, fault)),
            Ok(link) => match seen.entry(link.key().clone()).or_insert((line, subject.to_owned())) {
                (first, _) if *first == line => links.push(link),
                (_, same) if same == subject => {}
                (first, other) => faults.push((line, format!("line {first} links {customer} to `{other}` instead"))),
            },
        }
    }
    if links.is_empty() && faults.is_empty() {
        faults.push((line, "no row follows the heading".into()));
    }
    if faults.is_empty() { Ok(links) } else { Err(faults) }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    let reader = reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    reader.from_reader(text.as_bytes()).into_records().map(|row| {
        let row = row.expect("a flexible reader of text in memory has no errors");
        // A row's position is before the empty lines that were skipped to reach it.
        let (line, start) = row.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        (line + text.as_bytes()[start..].iter().take_while(|byte| **byte == b'\n').count(), row)
    })
}

/// Where each of [`COLUMNS`] is, if this row is the heading.
fn columns(row: &StringRecord) -> Option<[usize; 3]> {
    let [provider, customer, subject] = COLUMNS.map(|name| row.iter().position(|cell| names(cell, name)));
    Some([provider?, customer?, subject?])
}

fn names(cell: &str, column: &str) -> bool {
    as_text(cell).eq_ignore_ascii_case(column)
}

/// `="0012"` is how a spreadsheet is told to leave a number alone. Quotes remain where a space followed the separator.
fn as_text(cell: &str) -> &str {
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.unwrap_or(cell)
}

fn shown(cell: &str) -> String {
    cell.chars().take(60).collect()
}

fn link(mode: Mode, provider: &str, customer: &str, subject: &str) -> Result<Fact, String> {
    for (column, value) in COLUMNS.into_iter().zip([provider, customer, subject]) {
        let shown = shown(value);
        if value.is_empty() || PLACEHOLDERS.iter().any(|nothing| value.eq_ignore_ascii_case(nothing)) {
            return Err(format!("the {column} is missing; fill it in, or remove the row"));
        } else if MANGLED.is_match(value) {
            return Err(format!(
                "the {column} `{shown}` was saved as a number; format the column as text, and fill it again"
            ));
        } else if value.contains(|character: char| character.is_control() || character == '"') {
            return Err(format!("the {column} `{shown}` holds a line break or a stray quote"));
        } else if value.starts_with('\'') {
            return Err(format!("the {column} `{shown}` starts with an apostrophe; remove it"));
        }
    }
    let provider = provider.to_lowercase().replace([' ', '-', '_'], "");
    let known = providers::find(&provider);
    let link = Fact::link(mode, &provider, customer, subject).map_err(|error| match known {
        Some(_) => error.to_string(),
        None => format!("{error}, not `{}`", shown(&provider)),
    })?;
    match known.map(|known| known.customers) {
        Some(Customers::Linked { is_id, id_form }) if !is_id(customer) => {
            Err(format!("`{customer}` is no {provider} customer id, which {id_form}"))
        }
        _ => Ok(link),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "provider,customer,subject\nstripe,cus_1,0012\nlemonsqueezy,42,Zoë\n";

    fn outcome(text: &str) -> String {
        format!("{:?}", read(text, Mode::Live))
    }

    #[test]
    fn saved_forms_give_the_clean_result() {
        assert!(outcome(CLEAN).starts_with("Ok") && outcome(CLEAN).contains("\"0012\""));
        for text in [
            "Provider;Customer;Subject\r\nStripe;cus_1;0012\r\n;;\r\nLemon Squeezy;42;Zoë",
            "Customers\n\nnote\tsubject\tcustomer\tprovider\na,b\t0012\tcus_1\tstripe\t\n\tZoë\t42\tlemonsqueezy\n",
            "sep=,\rprovider, customer, subject\r\"stripe\", \"cus_1\",=\"0012\"\rlemonsqueezy , 42 , Zoë\r",
            &CLEAN.repeat(2),
        ] {
            assert_eq!(outcome(text), outcome(CLEAN), "{text}");
        }
    }

    #[test]
    fn each_fault_names_its_line() {
        for (row, cause) in [
            ("stripe,cus_2,1.23457E+17", "saved as a number"),
            ("lemonsqueezy,\"1,23E+06\",a", "saved as a number"),
            ("lemonsqueezy,\"1,234\",a", "saved as a number"),
            ("stripe,cus_2,77.0", "saved as a number"),
            ("stripe,cus_2,#N/A", "subject is missing"),
            ("stripe,cus_2", "subject is missing"),
            ("stripe,cus_2,a,b", "more cells"),
            ("stripe,cus_2,\"a\nstripe,cus_3,b", "line break"),
            ("stripe,a@example.com,a", "starts with cus_"),
            ("stripe,cus_1,other", "line 2 links cus_1 to `0012`"),
            ("stripe.,cus_2,a", ", not `stripe.`"),
            ("stripe;cus_2;a", "lacks the heading's separator"),
        ] {
            let faults = read(&format!("{CLEAN}\r\n{row}\n"), Mode::Live).unwrap_err();
            assert!(matches!(&faults[..], [(5, fault)] if fault.contains(cause)), "{row}: {faults:?}");
        }
        assert!(outcome("stripe,cus_1,a").contains("no row names the columns"));
        assert!(outcome("provider,customer,subject,Subject\n").contains("two columns"));
    }

    #[test]
    fn ids_that_only_resemble_numbers_pass() {
        assert!(!["12345678901234567890", "5e3", "1234e567", "v1.0", "1.5"].iter().any(|id| MANGLED.is_match(id)));
    }
}
