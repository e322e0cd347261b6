/// Unguessable bytes as hex.
pub(crate) fn hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    hex::encode(bytes)
}

/// An id for an event that came with none.
pub(crate) fn event_id() -> String {
    format!("anon_{}", hex::<16>())
}
