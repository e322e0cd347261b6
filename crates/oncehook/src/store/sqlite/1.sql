-- Times are milliseconds since 1970. The Postgres schema beside this one has the same tables.

create table oncehook_meta (key text primary key, value text not null) without rowid;

-- Never updated: a duplicate's insert would have to wait for the update's transaction.
create table oncehook_events (
    seq integer primary key,
    source text not null,
    id text not null,
    provider text not null,
    type text not null,
    mode text not null,
    account text,
    stray integer not null, -- a test event that reached a live endpoint
    warning text,
    received_at integer not null
);
create unique index oncehook_events_id on oncehook_events (id, source);
create index oncehook_events_source on oncehook_events (source);
create index oncehook_events_type on oncehook_events (type, source);
create index oncehook_events_warned on oncehook_events (seq) where warning is not null;

-- Apart from its event, which outlives it. The `payload` module says how it is compressed.
create table oncehook_payloads (event integer primary key, body blob not null);

-- Work that is owed. A job that succeeds is deleted.
create table oncehook_jobs (
    seq integer primary key autoincrement,
    key text not null,
    queue text not null,
    type text not null,
    event integer,
    payload blob, -- of a notice or a task
    stream text, -- jobs of one queue and stream run one at a time, in order
    state integer not null default 0, -- 0 ready, 1 behind another of its stream, 2 dead
    due_at integer not null, -- while it runs, when its lease lapses
    lease integer, -- the token of whoever runs it
    failures integer not null default 0,
    error text,
    created_at integer not null
);
create index oncehook_jobs_due on oncehook_jobs (queue, state, due_at);
create unique index oncehook_jobs_event on oncehook_jobs (event, queue) where event is not null;
create index oncehook_jobs_stream on oncehook_jobs (queue, stream, state) where stream is not null;
create index oncehook_jobs_failed on oncehook_jobs (event) where error is not null;
create index oncehook_jobs_errors on oncehook_jobs (queue, state, seq) where error is not null;

create table oncehook_attempts (
    seq integer primary key,
    event integer,
    job integer not null,
    queue text not null,
    at integer not null,
    duration_ms integer not null,
    error text
);
create index oncehook_attempts_event on oncehook_attempts (event) where event is not null;
create index oncehook_attempts_job on oncehook_attempts (job) where event is null;

-- Written in the app's own transactions.
create table oncehook_settled (key text primary key) without rowid;

-- Minute 0 holds the totals.
create table oncehook_counts (
    minute integer not null,
    source text not null,
    what text not null,
    count integer not null,
    last_at integer not null,
    primary key (minute, source, what)
) without rowid;

-- The ledger. `state` holds an object's facts, and every other column is folded from it.
create table oncehook_objects (
    seq integer primary key,
    id text not null,
    kind integer not null, -- 1 subscription, 2 order, 3 account, 4 payout, 5 transfer, 6 subject, 7 customer, 8 grant, 9 other
    provider text not null,
    mode text not null,
    state blob not null,
    view text,
    status text,
    attention integer,
    unowned integer not null,
    created_at integer not null,
    wake_at integer,
    refetch_at integer
);
create unique index oncehook_objects_id on oncehook_objects (id, kind, provider, mode);
create index oncehook_objects_listed on oncehook_objects (kind, mode, created_at) where view is not null and kind < 6;
create index oncehook_objects_status on oncehook_objects (kind, mode, status, created_at) where status is not null;
create index oncehook_objects_unowned on oncehook_objects (kind, mode, created_at) where unowned = 1;
create index oncehook_objects_unowned_status on oncehook_objects (kind, mode, (status || ''), created_at) where unowned = 1;
create index oncehook_objects_attention on oncehook_objects (mode, attention, created_at) where attention is not null;
create index oncehook_objects_wake on oncehook_objects (wake_at) where wake_at is not null;
create index oncehook_objects_refetch on oncehook_objects (refetch_at) where refetch_at is not null;

-- From an object to its subject, customer or account.
create table oncehook_links (
    target integer not null,
    kind integer not null,
    created_at integer not null,
    object integer not null,
    primary key (target, kind, created_at, object)
) without rowid;

create table oncehook_mentions (object integer not null, event integer not null, primary key (object, event)) without rowid;

-- When a source's API key may next be used for an object that has been flagged since `flagged_at`.
create table oncehook_refetches (
    object integer not null,
    source text not null,
    flagged_at integer not null,
    pause_ms integer not null,
    due_at integer not null,
    primary key (object, source)
) without rowid;

create view oncehook_entitlements as
select o.id as subject, o.mode, g.value ->> 'entitlement' as entitlement,
    sum(g.value ->> 'quantity') as quantity,
    case when count(*) = count(g.value ->> 'until_ms')
        then strftime('%Y-%m-%dT%H:%M:%fZ', max(g.value ->> 'until_ms') / 1000.0, 'unixepoch') end as until
from oncehook_objects o, json_each(o.view) g
where o.kind = 6 and coalesce(g.value ->> 'until_ms' > (julianday() - 2440587.5) * 86400000, 1)
group by o.id, o.mode, 3;

create view oncehook_subscriptions as
select provider, id, mode, view ->> 'subject' as subject, view ->> 'customer' as customer,
    view ->> 'account' as account, status,
    view ->> 'access' and coalesce(view ->> 'until_ms' > (julianday() - 2440587.5) * 86400000, 1) as access,
    view ->> 'until' as until, view ->> 'renews_at' as renews_at,
    view -> 'products' as products, view ->> 'quantity' as quantity, view ->> 'ambiguous' as ambiguous,
    coalesce(view ->> 'stale_ms' <= (julianday() - 2440587.5) * 86400000, 0) as stale
from oncehook_objects where kind = 1 and kind < 6 and view is not null;

create view oncehook_orders as
select provider, id, mode, view ->> 'subject' as subject, view ->> 'reference' as reference,
    view ->> 'email' as email, view ->> 'account' as account, status, view ->> 'reason' as reason,
    view -> 'products' as products, view ->> 'amount' as amount, view ->> 'currency' as currency,
    view ->> 'refunded' as refunded
from oncehook_objects where kind = 2 and kind < 6 and view is not null;

create view oncehook_accounts as
select id, mode, view ->> 'subject' as subject, view ->> 'connected' as connected,
    view ->> 'charges_enabled' as charges_enabled, view ->> 'payouts_enabled' as payouts_enabled,
    view ->> 'details_submitted' as details_submitted, view -> 'requirements_due' as requirements_due
from oncehook_objects where kind = 3 and kind < 6 and view is not null;
