//! A payload as it is stored: its dictionary's number in a byte, its length in four little-endian ones, and an LZ4 block.
//!
//! Most of a Stripe event is its fields' names, so an empty event of its kind as the dictionary halves what is written.
//! The dictionaries are part of the stored format: add new ones at the end, and never change a byte of one.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use oncehook_core::Event;

use crate::error::{Error, Result};

/// By number, each after the start of the Stripe types that it serves. The last that fits is used.
const DICTIONARIES: [(&str, &[u8]); 6] = [
    ("", b""),
    ("customer.subscription.", include_bytes!("stripe-subscription.txt")),
    ("invoice.", include_bytes!("stripe-invoice.txt")),
    ("checkout.session.", include_bytes!("stripe-checkout.txt")),
    ("payment_intent.", include_bytes!("stripe-payment-intent.txt")),
    ("charge.", include_bytes!("stripe-charge.txt")),
];

pub(super) fn pack(event: &Event) -> Vec<u8> {
    let fits = |(start, _): &(&str, _)| event.provider == "stripe" && event.kind.starts_with(start);
    let number = DICTIONARIES.iter().rposition(fits).unwrap_or(0);
    let mut packed = compress_prepend_size_with_dict(&event.raw, DICTIONARIES[number].1);
    packed.insert(0, number as u8);
    packed
}

pub(super) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let known = packed.split_first().and_then(|(&number, rest)| Some((DICTIONARIES.get(usize::from(number))?, rest)));
    let ((_, dictionary), rest) = known.ok_or_else(|| Error::data("a payload names no known dictionary"))?;
    decompress_size_prepended_with_dict(rest, dictionary).map_err(Error::data)
}

#[cfg(test)]
mod tests {
    use oncehook_core::Mode;
    use sha2::{Digest, Sha256};

    use super::*;

    fn stripe(kind: &str, raw: &[u8]) -> Event {
        let (source, provider, id, kind) = ("stripe".into(), "stripe".into(), "evt_1".into(), kind.into());
        Event { source, provider, id, kind, mode: Mode::Live, account: None, raw: raw.to_vec().into() }
    }

    #[test]
    fn no_dictionary_has_changed() {
        let digests = DICTIONARIES.map(|(_, dictionary)| hex::encode(&Sha256::digest(dictionary)[..4]));
        assert_eq!(digests, ["e3b0c442", "3d0eecef", "71fe70c7", "dc8e9515", "43259790", "dadcabd0"]);
    }

    #[test]
    fn any_bytes_come_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for (number, (start, dictionary)) in DICTIONARIES.into_iter().enumerate() {
            for size in [0, 1, 12, 13, 5000, 60_000, 66_000, 200_000] {
                // Noise between pieces of the dictionary, so that matches reach into it from near and far.
                let mut raw = Vec::new();
                while raw.len() < size {
                    raw.extend(dictionary[random.usize(..=dictionary.len())..].iter().take(random.usize(..200)));
                    raw.extend((0..random.usize(..20)).map(|_| random.u8(..)));
                }
                raw.truncate(size);
                let packed = pack(&stripe(&format!("{start}created"), &raw));
                assert_eq!((usize::from(packed[0]), unpack(&packed).unwrap()), (number, raw));
            }
        }
    }

    #[test]
    fn a_damaged_payload_is_an_error() {
        let packed = pack(&stripe("invoice.paid", DICTIONARIES[2].1));
        for damaged in [&[][..], &packed[..3], &packed[..packed.len() - 1], &[&[200], &packed[1..]].concat()] {
            assert!(unpack(damaged).is_err());
        }
    }
}
