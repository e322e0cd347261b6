//! `oncehook rebuild`.

use anyhow::Result;

use crate::config::Settings;
use crate::output::{self, Format, count, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let engine = settings.attach().await?;
    let (ledger, bar) = (engine.ledger(None), output::progress("Rebuilding"));
    let rebuild = ledger.rebuild(move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    let rebuilt = rebuild.await?;
    if rebuilt.changed + rebuilt.mended > 0 {
        output::when_work_starts(&engine).await?;
    }
    if args.format.json {
        return output::json(&rebuilt);
    }
    let outcome = if rebuilt.changed == 0 { "nothing changed".into() } else { count(rebuilt.changed, "change") };
    say!("Read {} and refolded {}: {outcome}.", count(rebuilt.events, "event"), count(rebuilt.objects, "object"))?;
    let damage = [
        (rebuilt.mended, "object", "Mended from the payloads"),
        (rebuilt.still_damaged, "object", "Still damaged, with no payload left; rebuild again after the next event"),
        (rebuilt.damaged_payloads, "payload", "Damaged, and left out"),
    ];
    for (number, what, outcome) in damage.into_iter().filter(|(number, ..)| *number > 0) {
        say!("{outcome}: {}.", count(number, what))?;
    }
    Ok(())
}
