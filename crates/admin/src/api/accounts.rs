//! Connected accounts and their payouts.

use axum::Json;
use axum::extract::State;
use oncehook::Page;
use oncehook::ledger::{Account, Payout};

use super::{IdPath, ListQuery, ModeQuery, unknown};
use crate::error::Result;
use crate::extract::{Path, Query};

/// List connected accounts
#[utoipa::path(get, path = "/v1/accounts", params(ListQuery), responses((status = OK, body = Page<Account>)))]
pub(super) async fn list_accounts(
    State(admin): crate::State,
    Query(query): Query<ListQuery>,
) -> Result<Json<Page<Account>>> {
    let (ledger, filter) = query.resolve(&admin);
    Ok(Json(ledger.accounts(&filter).await?))
}

/// Get a connected account, with its payouts and transfers
#[utoipa::path(get, path = "/v1/accounts/{id}", params(IdPath, ModeQuery), responses((status = OK, body = Account)))]
pub(super) async fn get_account(
    State(admin): crate::State,
    Path(path): Path<IdPath>,
    Query(query): Query<ModeQuery>,
) -> Result<Json<Account>> {
    let account = admin.engine.ledger(query.mode).account(&path.id).await?;
    account.map(Json).ok_or_else(|| unknown("account", query.mode, &admin))
}

/// List payouts
#[utoipa::path(get, path = "/v1/payouts", params(ListQuery), responses((status = OK, body = Page<Payout>)))]
pub(super) async fn list_payouts(
    State(admin): crate::State,
    Query(query): Query<ListQuery>,
) -> Result<Json<Page<Payout>>> {
    let (ledger, filter) = query.resolve(&admin);
    Ok(Json(ledger.payouts(&filter).await?))
}
