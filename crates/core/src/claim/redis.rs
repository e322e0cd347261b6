//! The lease operations as one Redis script, for Redis and Upstash alike.

use super::lease::{Holder, Operation};

/// Sent whole each time: it is short, and a script cache would cost a second round trip on every cold start.
const SCRIPT: &str = "\
local key, op, owner, ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if op == 'complete' then redis.call('SET', key, 'done', 'PX', ms) return 3 end
local held = redis.call('GET', key)
if held == 'done' then return 3 end
if held and held ~= owner then return 2 end
if op == 'release' then redis.call('DEL', key) return 0 end
if op == 'acquire' or (op == 'renew' and held) then redis.call('SET', key, owner, 'PX', ms) return 1 end
return held and 1 or 0";

pub(super) fn command(operation: Operation, key: &str, token: u64, keep_ms: u64) -> Vec<String> {
    let operation = match operation {
        Operation::Acquire => "acquire",
        Operation::Peek => "peek",
        Operation::Renew => "renew",
        Operation::Complete => "complete",
        Operation::Release => "release",
    };
    ["EVAL", SCRIPT, "1", key, operation, &format!("lease:{token:016x}"), &keep_ms.to_string()].map(String::from).into()
}

pub(super) fn held(reply: i64) -> Result<Holder, String> {
    match reply {
        0 => Ok(Holder::Nothing),
        1 => Ok(Holder::Mine),
        2 => Ok(Holder::Theirs),
        3 => Ok(Holder::Done),
        other => Err(format!("its answer was unexpected: {other}")),
    }
}
