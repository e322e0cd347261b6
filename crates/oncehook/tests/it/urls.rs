//! Postgres URLs as hosts hand them out, and the certificates that servers really have.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use oncehook::testing::TestKit;
use oncehook::{Engine, Error, Event, Store, Tx, Webhook};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::support::*;

/// Whether oncehook's connections to this database are encrypted, or why it has none.
async fn encrypted(db: &Db, url: String) -> Result<bool, Error> {
    let name = format!("tls_{}", fastrand::u64(..));
    let engine = Engine::builder(Store::open(&format!("{url}&application_name={name}"))?).build()?;
    engine.ready().await?;
    let text =
        format!("select ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = '{name}'");
    Ok(db.rows(&text).await[0]["ssl"] == true)
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn no_sslmode_gives_less_than_libpq() -> Result {
    let (db, folder) = (Db::new(Sql::Postgres).await?, tempfile::tempdir()?);
    let (ours, theirs) = (variable("TEST_POSTGRES_CA"), folder.path().join("ca.crt").display().to_string());
    let generate =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=other -keyout ca.key -out ca.crt";
    assert!(
        std::process::Command::new("openssl").args(generate.split(' ')).current_dir(&folder).output()?.status.success()
    );

    // The certificate names `localhost` only.
    let (named, unnamed) = ("localhost", "127.0.0.1");
    for (host, mode, roots, expected) in [
        (named, "disable", "", Some(false)),
        (unnamed, "allow", "", Some(true)),
        (unnamed, "prefer", "", Some(true)),
        (unnamed, "require", "", Some(true)),
        (unnamed, "require", &*ours, Some(true)),
        (named, "require", &*theirs, None),
        (unnamed, "verify-ca", &*ours, Some(true)),
        (named, "verify-ca", &*theirs, None),
        (named, "verify-ca", "", None),
        (named, "verify-full", &*ours, Some(true)),
        (unnamed, "verify-full", &*ours, None),
        (named, "verify-full", &*theirs, None),
        (named, "verify-full", "", None),
        (named, "verify-full", "system", None),
        (named, "verify-full", "/no/such/file", None),
        (named, "verify_full", &*ours, None),
    ] {
        let roots = if roots.is_empty() { String::new() } else { format!("&sslrootcert={roots}") };
        let result = encrypted(&db, format!("{}?sslmode={mode}{roots}", db.url.replace(unnamed, host))).await;
        assert_eq!(result.as_ref().ok(), expected.as_ref(), "{host} {mode} {roots}: {result:?}");
    }
    // PgBouncer offers no TLS here.
    let plain = Store::open(&format!("{}?sslmode=require", variable("TEST_PGBOUNCER_URL")))?;
    assert!(Engine::attach(plain).await.is_err_and(|error| error.to_string().contains("TLS")));

    // The engine's own connections are made as the app's pool says.
    let through_pool = async |host| {
        let url = format!("{}?sslmode=verify-full&sslrootcert={ours}", db.url.replace(unnamed, host));
        Ok::<_, anyhow::Error>(Webhook::new(stripe(), PgPoolOptions::new().connect_lazy(&url)?).ready().await?)
    };
    assert!(through_pool(named).await.is_ok() && through_pool(unnamed).await.is_err());
    db.remove().await
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn the_engine_connects_as_the_pool_does() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    let number = fastrand::u64(..);
    let (user, owner) = (format!("a@b/c:%41 {number}"), format!("owner_{number}"));
    db.execute(&format!("create role {owner} superuser; create role \"{user}\" login in role {owner}")).await?;
    let options = db.url.parse::<PgConnectOptions>()?.username(&user).password("p@ss/%41?").options([
        ("role", &*owner),
        // A handler must be right at this level too.
        ("default_transaction_isolation", "serializable"),
    ]);
    let hook = Webhook::new(stripe(), PgPoolOptions::new().connect_lazy_with(options));
    let kit = TestKit::new(hook.fallback(async |_: Event, _: Tx| Ok(())))?;
    kit.log().ready().await?;
    assert_eq!(word(&kit.send(event("evt_1", "paid")).await), "accepted");
    assert_eq!(db.count(&format!("pg_tables where tablename = 'events' and tableowner = '{owner}'")).await, 1);
    db.remove().await
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn other_clients_settings_do_no_harm() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    for (settings, expected) in [
        ("sslmode=require&pool=true", true),
        ("sslmode=require&supa=base-pooler.x&workaround=supabase-pooler.vercel", true),
        ("pgbouncer=true&connection_limit=5&pool_timeout=0&schema=public&uselibpqcompat=true", true),
        ("statement_timeout=5000&keepalives_count=3&client_encoding=utf8&flag&&connect_timeout=15", true),
        ("gssencmode=disable&sslsni=1&ssl_min_protocol_version=TLSv1.2", true),
        ("ssl=true", true),
        ("ssl=no-verify", true),
        ("ssl=false", false),
        ("ssl=false&sslmode=require", true),
        ("sslMode=disable", false),
    ] {
        assert_eq!(encrypted(&db, format!("{}?{settings}", db.url)).await?, expected, "{settings}");
    }
    // PgBouncer offers no TLS here.
    let plain = Store::open(&format!("{}?ssl=true", variable("TEST_PGBOUNCER_URL")))?;
    assert!(Engine::attach(plain).await.is_err_and(|error| error.to_string().contains("TLS")));
    db.remove().await
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named() {
    for (settings, named) in [
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("sslcrl=revoked.pem", "sslcrl"),
        ("ssl_mode=verify-full", "ssl_mode"),
        ("ssl_min_protocol_version=TLSv1.3", "ssl_min_protocol_version"),
        ("channelBinding=require", "channelbinding"),
        ("ssl=maybe", "sslmode"),
        ("connection_limit=0", "connection_limit"),
        ("connection_limit=many", "connection_limit"),
        ("owner=hunter2@localhost", "%40"),
    ] {
        let error = Store::open(&format!("postgres://me:hunter2@127.0.0.1/app?{settings}")).unwrap_err().to_string();
        assert!(error.contains(named) && !error.contains("hunter2"), "{settings}: {error}");
    }
}

const NOBODY: u32 = 65534;
const PASSWORD: &str = "p@ss/w?rd#:%[&= é";

/// A Postgres of the test's own, which asks for a password and can change its certificate.
struct Cluster {
    folder: tempfile::TempDir,
    /// Postgres refuses to run as root.
    as_nobody: bool,
    port: u16,
}

impl Cluster {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir_in("/tmp")?;
        let as_nobody = folder.path().metadata()?.uid() == 0;
        if as_nobody {
            chown(&folder, Some(NOBODY), None)?;
        }
        let cluster = Self { folder, as_nobody, port: 0 };
        std::fs::write(cluster.file("password"), PASSWORD)?;
        cluster.run("initdb --no-sync -U postgres -A scram-sha-256 --pwfile password -E UTF8 --locale=C -D data")?;
        Ok(cluster)
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn run(&self, line: &str) -> Result {
        let mut command = Command::new("sh");
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        let output = command.args(["-ec", line]).current_dir(&self.folder).output()?;
        anyhow::ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Makes `NAME.crt` and `NAME.key` as Postgres's manual does: signed by itself, and marked as an authority.
    fn self_sign(&self, name: &str, more: &str) -> Result {
        self.run(&format!("openssl req -new -x509 -nodes -text -out {name}.crt -keyout {name}.key {more}"))
    }

    /// Starts afresh, with this certificate and no later version of TLS.
    fn serve(&mut self, name: &str, version: &str) -> Result {
        self.stop();
        self.port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let options = format!(
            "-h 127.0.0.1 -p {} -k '' -F -l -c ssl_cert_file=../{name}.crt -c ssl_key_file=../{name}.key \
             -c ssl_max_protocol_version={version}",
            self.port
        );
        self.run(&format!("pg_ctl start -w -D data -l log -o \"{options}\""))
    }

    fn stop(&self) {
        let _ = self.run("pg_ctl stop -w -D data -m fast");
    }

    /// `host` is only the name that the certificate is checked for: the connection is always to 127.0.0.1.
    async fn connect(&self, host: &str, settings: &str) -> Result<(), Error> {
        let url = format!("postgres://postgres:{PASSWORD}@{host}:{}/postgres?hostaddr=127.0.0.1&{settings}", self.port);
        Engine::builder(Store::open(&url)?).build()?.ready().await
    }

    async fn refuses(&self, host: &str, settings: &str, why: &str) {
        let error = self.connect(host, settings).await.expect_err(settings).to_string();
        assert!(error.contains(why), "{host} {settings}: {error}");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stop();
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_self_signed_certificate_can_be_its_own_root() -> Result {
    let mut cluster = Cluster::new()?;
    cluster.self_sign("own", "-subj /O=Shop/CN=db.test -addext subjectAltName=DNS:alias.test")?;
    cluster.self_sign("twin", "-subj /O=Shop/CN=db.test")?;
    let [own, twin] = ["own.crt", "twin.crt"].map(|name| format!("sslrootcert={}", cluster.file(name)));
    cluster.serve("own", "TLSv1.3")?;
    for (host, mode) in [
        ("other.test", "require"),
        ("other.test", "verify-ca"),
        ("db.test", "verify-full"),
        ("alias.test", "verify-full"),
    ] {
        cluster.connect(host, &format!("sslmode={mode}&{own}")).await?;
        cluster.refuses(host, &format!("sslmode={mode}&{twin}"), "invalid peer certificate").await;
    }
    cluster.refuses("other.test", &format!("sslmode=verify-full&{own}"), "NotValidForName").await;

    // `ca` is the one command that sets a certificate's dates in every version of OpenSSL.
    let config = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\npolicy=any\n[any]\ncommonName=supplied\n";
    std::fs::write(cluster.file("ca.cnf"), config)?;
    cluster.run(
        "touch index; openssl req -new -nodes -subj /CN=db.test -keyout old.key -out old.csr
         openssl ca -config ca.cnf -batch -selfsign -create_serial -md sha256 -keyfile old.key -in old.csr -outdir . \
             -startdate 200101000000Z -enddate 210101000000Z -out old.crt",
    )?;
    cluster.serve("old", "TLSv1.3")?;
    cluster.refuses("db.test", &format!("sslmode=require&sslrootcert={}", cluster.file("old.crt")), "Expired").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_version_1_certificate_serves() -> Result {
    let mut cluster = Cluster::new()?;
    // With no extensions, OpenSSL makes version 1. From 3.2 it must also be asked to.
    let version_1 = "-config /dev/null $(openssl req -help 2>&1 | grep -o -e -x509v1)";
    for (key, version) in [("rsa:2048", "TLSv1.3"), ("rsa:2048", "TLSv1.2"), ("ec -pkeyopt group:P-256", "TLSv1.2")] {
        cluster.self_sign("v1", &format!("-newkey {key} -subj /CN=db.test {version_1}"))?;
        cluster.run("grep -q 'Version: 1' v1.crt")?;
        cluster.serve("v1", version)?;
        cluster.connect("db.test", "").await?;
        cluster.connect("db.test", "sslmode=require&channel_binding=require").await?;
        cluster.connect("db.test", &format!("sslmode=verify-full&sslrootcert={}", cluster.file("v1.crt"))).await?;
        cluster.refuses("db.test", "sslmode=verify-full", "invalid peer certificate").await;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn hosts_with_public_certificates_are_verified() -> Result {
    let mut cluster = Cluster::new()?;
    cluster.self_sign("fake", "-subj /CN=ep-1.aws.neon.tech -addext basicConstraints=CA:false")?;
    cluster.serve("fake", "TLSv1.3")?;
    for settings in ["", "sslmode=prefer", "sslmode=require", "ssl=true"] {
        for host in ["ep-1.aws.neon.tech", "db.prisma.io", "pooled.db.prisma.io"] {
            cluster.refuses(host, settings, "invalid peer certificate").await;
        }
        cluster.connect("db.test", settings).await?;
    }
    cluster.connect("ep-1.aws.neon.tech", "sslmode=no-verify").await?;
    let trusted = format!("sslmode=require&sslrootcert={}", cluster.file("fake.crt"));
    cluster.connect("ep-1.aws.neon.tech", &trusted).await?;
    cluster.refuses("ep-2.aws.neon.tech", &trusted, "NotValidForName").await;
    Ok(())
}

/// Channel binding would prove nothing if anyone could show a copy of the server's certificate.
#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_server_that_lacks_its_certificates_key_is_refused() -> Result {
    let folder = std::path::PathBuf::from(variable("TEST_SERVICES_DIR"));
    for version in rustls::ALL_VERSIONS {
        #[expect(deprecated)]
        let crypto = rustls::crypto::ring::default_provider();
        let wrong_key = crypto.key_provider.load_private_key(PrivateKeyDer::from_pem_file(folder.join("ca.key"))?)?;
        let shown = CertifiedKey::new(vec![CertificateDer::from_pem_file(folder.join("server.crt"))?], wrong_key);
        let config = rustls::ServerConfig::builder_with_provider(crypto.into()).with_protocol_versions(&[version])?;
        let config = config.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let url = format!("postgres://me@{}?sslmode=require&sslnegotiation=direct", listener.local_addr()?);
        std::thread::spawn(move || -> Result<_> {
            Ok(rustls::ServerConnection::new(config.into())?.complete_io(&mut listener.accept()?.0)?)
        });
        let error = Engine::attach(Store::open(&url)?).await.unwrap_err().to_string();
        assert!(error.contains("BadSignature"), "{version:?}: {error}");
    }
    Ok(())
}
