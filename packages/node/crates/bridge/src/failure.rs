use std::fmt::Display;

use serde::{Serialize, de::DeserializeOwned};

/// An error on its way to becoming an `OncehookError`.
#[derive(Debug, Serialize)]
pub struct Failure {
    code: &'static str,
    message: String,
}

impl Failure {
    /// `code` is one of TypeScript's `ErrorCode`s.
    pub fn new(code: &'static str, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// An option is wrong.
    pub fn setup(message: impl Display) -> Self {
        Self::new("setup", message)
    }

    /// As `{"error": {"code", "message"}}`.
    pub fn to_json(&self) -> String {
        serde_json::json!({ "error": self }).to_string()
    }
}

/// Reads JSON from TypeScript. A failure has this `code`, and names the field at fault.
pub fn parse<T: DeserializeOwned>(json: &[u8], code: &'static str) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let cause = error.to_string();
        // The user never saw this JSON, so a position in it would not help.
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        match tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".") {
            Some(path) => Failure::new(code, format!("`{path}`: {cause}")),
            None => Failure::new(code, cause),
        }
    })
}
