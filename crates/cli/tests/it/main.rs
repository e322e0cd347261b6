//! Drives the real `oncehook` executable. Unix only, for its signals.
#![cfg(unix)]

mod api;
mod commands;
mod connections;
mod deployments;
mod platforms;
mod serve;
mod situations;
mod support;
