use std::sync::Arc;

type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a call failed. Only [`Unavailable`](Self::Unavailable) is worth retrying unchanged.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store is unreachable, full, locked or too far behind.
    #[error("the store is unavailable: {}", describe(&**.0))]
    Unavailable(Cause),
    /// The store refused a value, or holds one that cannot be read.
    #[error("the store's data is at fault: {}", describe(&**.0))]
    Data(Cause),
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The thing to act on does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The configuration or the database does not suit this program.
    #[error("{0}")]
    Setup(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into().into())
    }

    pub(crate) fn data(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Data(cause.into().into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::data(error)
    }
}

/// An error and its causes on one line: drivers put the useful part last.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
