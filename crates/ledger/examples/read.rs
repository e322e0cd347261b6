//! Reads saved webhook bodies, and prints what the ledger makes of each: `cargo run --example read -- FOLDER`.
//!
//! FOLDER has a folder of `.json` files for each provider, such as `stripe/`. It fails if any gives a warning.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use oncehook_core::{Event, Mode};
use oncehook_ledger::{Billing, PROVIDERS, read};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: read FOLDER")?);
    let (mut files, mut warnings) = (0, 0);
    for provider in PROVIDERS.into_iter().filter(|provider| folder.join(provider).is_dir()) {
        for entry in fs::read_dir(folder.join(provider))? {
            let path = entry?.path();
            let event = Event {
                source: provider.into(),
                provider: provider.into(),
                id: files.to_string(),
                kind: String::new(),
                mode: Mode::Live,
                account: None,
                raw: fs::read(&path)?.into(),
            };
            let reading = read(&event, &Billing::default().subject_keys);
            let kinds: Vec<_> = reading.facts.iter().map(|fact| fact.key().kind).collect();
            files += 1;
            warnings += usize::from(reading.warning.is_some());
            println!("{}: {}", path.display(), reading.warning.unwrap_or(format!("{kinds:?}")));
        }
    }
    match (files, warnings) {
        (0, _) => Err("no provider's folder with files was found".into()),
        (_, 0) => Ok(()),
        _ => Err(format!("{warnings} of {files} files gave a warning").into()),
    }
}
