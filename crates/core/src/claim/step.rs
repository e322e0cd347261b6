//! What a claim and its host say to each other. As JSON, each is an object with a `type` and camel-case fields.

use serde::{Deserialize, Serialize};

use super::HttpRequest;
use crate::Reply;

/// What the host must do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Step {
    /// Call the store. Answer [`Answer::Failed`] if that fails, or is not over in time.
    Call {
        /// The call.
        call: Call,
        /// How long to wait for it.
        timeout_ms: u64,
    },
    /// Sleep, then answer [`Answer::Ready`].
    Sleep {
        /// For how long.
        ms: u64,
    },
    /// Start the handler, unless it has been started, and wait for it. Answer [`Answer::Handled`] when it is over.
    Handle {
        /// If it is still running after this long, answer [`Answer::Ready`] instead, so that the claim is renewed.
        renew_in_ms: Option<u64>,
    },
    /// Send this reply. The claim is over.
    Reply {
        /// The reply.
        reply: Reply,
        /// What went wrong with the store, for the log.
        warning: Option<String>,
    },
}

/// One call to a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    /// Send a command to Redis, and answer [`Answer::Integer`].
    Redis {
        /// The command's name and arguments.
        command: Vec<String>,
    },
    /// POST this, following no redirect, and answer [`Answer::Http`].
    Http(HttpRequest),
    /// Call the user's `add`, and answer [`Answer::Flag`].
    Add {
        /// The key to add if it is absent.
        key: String,
        /// When it expires.
        ttl_ms: u64,
    },
    /// Call the user's `remove`, and answer [`Answer::Ready`].
    Remove {
        /// The key to remove.
        key: String,
    },
    /// Call the user's `has`, and answer [`Answer::Flag`]; or [`Answer::Unsupported`] if there is none.
    Has {
        /// The key to look for.
        key: String,
    },
}

/// How the last step went.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Answer {
    /// The host is ready for the next step, and has nothing to report.
    Ready,
    /// Redis's reply.
    Integer {
        /// The reply.
        value: i64,
    },
    /// An HTTP response, whatever its status.
    Http {
        /// Its status.
        status: u16,
        /// Its body.
        body: String,
    },
    /// What `add` or `has` returned.
    Flag {
        /// The result.
        value: bool,
    },
    /// The user's store has no `has`.
    Unsupported,
    /// The call failed or timed out. It may still have taken effect.
    Failed {
        /// Why, for the log.
        cause: String,
    },
    /// The handler is over. A host that gives up may answer any step with this, to free what the claim holds.
    Handled {
        /// Whether the handler ran and succeeded.
        succeeded: bool,
    },
}

impl Answer {
    /// Why this is not the answer that a call needed.
    pub(super) fn into_cause(self) -> String {
        match self {
            Self::Failed { cause } => cause,
            other => format!("its answer was unexpected: {other:?}"),
        }
    }
}
