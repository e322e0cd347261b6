//! One request: its page, its fields, and links that keep its mode.

use axum::body::Body;
use axum::http::Uri;
use maud::{Markup, html};
use oncehook::ledger::Ledger;
use oncehook::{Engine, Mode};
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::error::{ApiError, Result};

pub const PAGE_SIZE: u32 = 50;

pub struct Visit {
    pub engine: Engine,
    pub page: String,
    pub mode: Mode,
    /// What a form must carry to show that it came from a page of this session.
    pub form_token: String,
    /// The query's fields and then the form's, without blank ones.
    fields: Vec<(String, String)>,
}

impl Visit {
    pub fn new(engine: &Engine, uri: &Uri) -> Result<Self> {
        let page = uri.path().rsplit('/').next().unwrap_or_default().into();
        let (engine, mode) = (engine.clone(), engine.mode());
        let mut visit = Self { engine, page, mode, form_token: String::new(), fields: Vec::new() };
        visit.add_fields(uri.query().unwrap_or_default().as_bytes());
        visit.mode = visit.choice("mode")?.unwrap_or(mode);
        Ok(visit)
    }

    pub async fn read_form(&mut self, body: Body) -> Result<()> {
        self.add_fields(&crate::extract::read_body(body).await?);
        Ok(())
    }

    fn add_fields(&mut self, encoded: &[u8]) {
        self.fields.extend(form_urlencoded::parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()));
    }

    pub fn ledger(&self) -> Ledger {
        self.engine.ledger(Some(self.mode))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| &*field.1)
    }

    /// A field that a person types, without the spaces that pasting brings.
    pub fn typed(&self, name: &str) -> Option<String> {
        self.get(name).map(str::trim).filter(|value| !value.is_empty()).map(Into::into)
    }

    pub fn need(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| ApiError::invalid(format_args!("`{name}` is missing.")))
    }

    /// A field that names a variant of `T`.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: StrDeserializer<'_, serde::de::value::Error>| T::deserialize(text);
        let chosen = self.get(name).map(|text| parse(text.into_deserializer())).transpose();
        chosen.map_err(|error| ApiError::invalid(format_args!("`{name}` is wrong: {error}.")))
    }

    /// A link to a page, in this visit's mode unless `fields` name one. Blank fields are left out.
    pub fn url(&self, page: &str, fields: &[(&str, &str)]) -> String {
        let own = self.engine.mode().as_str();
        let mode = fields.iter().find(|field| field.0 == "mode").map_or(self.mode.as_str(), |field| field.1);
        let fields = fields.iter().copied().filter(|(name, value)| *name != "mode" && !value.is_empty());
        let fields = fields.chain((mode != own).then_some(("mode", mode)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        if query.is_empty() { format!("./{page}") } else { format!("./{page}?{query}") }
    }

    /// A link to `page` with this one's fields, some of them changed, and from the top of its list.
    pub fn carry(&self, page: &str, changes: &[(&str, &str)]) -> String {
        let kept = self.fields.iter().map(|(name, value)| (&**name, &**value));
        let dropped =
            |name| matches!(name, "cursor" | "done" | "form_token") || changes.iter().any(|new| new.0 == name);
        self.url(page, &kept.filter(|field| !dropped(field.0)).chain(changes.iter().copied()).collect::<Vec<_>>())
    }

    /// This page, with some fields changed.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        self.carry(&self.page, changes)
    }

    /// A form that changes something. What it acts on goes in `url`, where any text survives unchanged.
    pub fn post(&self, url: &str, controls: Markup) -> Markup {
        html! {
            form method="post" action=(url) {
                input type="hidden" name="form_token" value=(self.form_token); (controls)
            }
        }
    }

    /// A form that leads to a page in this mode.
    pub fn ask(&self, page: &str, controls: Markup) -> Markup {
        html! {
            form action={ "./" (page) } {
                (controls)
                @if self.mode != self.engine.mode() { input type="hidden" name="mode" value=(self.mode.as_str()); }
            }
        }
    }
}
