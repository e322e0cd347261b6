//! What a hosting platform's variables say about the process that it runs.

use crate::error::{Error, Result};

/// Each marks a platform that freezes instances between requests. Their disks do not last either.
const SERVERLESS: [&str; 6] =
    ["VERCEL", "NETLIFY", "AWS_LAMBDA_FUNCTION_NAME", "K_SERVICE", "FUNCTIONS_WORKER_RUNTIME", "DENO_DEPLOYMENT_ID"];
/// Each marks a platform whose processes keep running, but whose disk does not outlive a deployment.
const CONTAINERS: [&str; 8] = [
    "DYNO",
    "RENDER",
    "RAILWAY_ENVIRONMENT_ID",
    "RAILWAY_ENVIRONMENT_NAME",
    "RAILWAY_ENVIRONMENT",
    "FLY_APP_NAME",
    "CLOUD_RUN_JOB",
    "CLOUD_RUN_WORKER_POOL",
];
/// A variable, and how its value begins in a preview.
const PREVIEWS: [(&str, &str); 7] = [
    ("VERCEL_ENV", "preview"),
    ("CONTEXT", "deploy-preview"),
    ("CONTEXT", "branch-deploy"),
    ("IS_PULL_REQUEST", "true"),
    ("HEROKU_PR_NUMBER", ""),
    ("DENO_TIMELINE", "preview/"),
    ("DENO_TIMELINE", "git-branch/"),
];
/// Each is the same for all the instances of a deployment, and changes with the next.
const DEPLOYMENTS: [&str; 8] = [
    "VERCEL_DEPLOYMENT_ID",
    "DEPLOY_ID",
    "K_REVISION",
    "HEROKU_RELEASE_VERSION",
    "RAILWAY_DEPLOYMENT_ID",
    "RENDER_GIT_COMMIT",
    "FLY_IMAGE_REF",
    "DENO_DEPLOYMENT_ID",
];

/// Where a process runs. The default is a machine of your own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Platform {
    /// It is a preview, which replaces no live catalog and runs no live job but its own.
    pub preview: bool,
    /// It is frozen between requests, so no background work can be relied on.
    pub freezes: bool,
    /// The platform's id for this deployment.
    pub deployment: Option<String>,
    /// The variable that marks a disk which does not last.
    marker: Option<&'static str>,
}

impl Platform {
    /// Reads this process's environment.
    pub fn detect() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads variables from somewhere else.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let first_set = |names: &[&'static str]| names.iter().copied().find(|name| value(name).is_some());
        Self {
            preview: PREVIEWS
                .iter()
                .any(|(name, start)| value(name).is_some_and(|value| value.trim().starts_with(start))),
            freezes: first_set(&SERVERLESS).is_some(),
            deployment: first_set(&DEPLOYMENTS).and_then(value),
            marker: first_set(&SERVERLESS).or_else(|| first_set(&CONTAINERS)),
        }
    }

    /// The database to use if none is named: a SQLite file, unless that would vanish with the deployment. `choices`
    /// then tells the user what to name instead.
    pub fn default_database(&self, choices: &str) -> Result<&'static str> {
        let Some(marker) = self.marker else { return Ok("sqlite://oncehook.db") };
        Err(Error::Setup(format!(
            "There is no lasting disk on this platform ({marker} is set), so there is no default database. {choices}"
        )))
    }
}
