//! Reads files from one mirror, which is a web server or a folder.

use super::host::HostApt;
use error::{Error, Result};
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const PATIENCE: Duration = Duration::from_secs(120);
/// A download that is slower, in bytes a second, has stalled.
const LEAST_RATE: u64 = 20_000;

#[derive(Clone)]
enum Access {
    Folder(PathBuf),
    /// With the URL, which may have a password.
    Web(Agent, String),
}

#[derive(Clone)]
pub struct Mirror {
    /// Its URL without user and password.
    shown: String,
    access: Access,
}

fn without_login(url: &str) -> String {
    match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, rest))) if scheme != "file" => format!("{scheme}://{rest}"),
        _ => url.into(),
    }
}

#[allow(
    deprecated,
    reason = "signatures guard the packages, and the provider that follows ring takes minutes to build"
)]
fn agent(uri: &Uri, host: &HostApt) -> std::result::Result<Agent, &'static str> {
    let proxy =
        match host.proxy(uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default()) {
            None | Some("") => Proxy::try_from_env(),
            Some("DIRECT" | "false") => None,
            Some(proxy) => Some(
                Proxy::new(proxy)
                    .map_err(|_| "cannot be reached: the proxy of the host's apt is no URL")?,
            ),
        };
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder().proxy(proxy).tls_config(tls.build());
    Ok(config.timeout_connect(Some(PATIENCE)).timeout_recv_response(Some(PATIENCE)).build().into())
}

impl Mirror {
    pub fn new(url: &str, host: &HostApt) -> Result<Mirror> {
        let url = url.trim().trim_end_matches('/');
        let shown = without_login(url);
        let refuse = |why| Error::Input(format!("the mirror `{}` {why}", shown.escape_debug()));
        let access = match (url.strip_prefix("file:"), url.parse::<Uri>()) {
            (Some(folder), _) => Access::Folder(folder.into()),
            (_, Ok(uri))
                if matches!(uri.scheme_str(), Some("http" | "https")) && !url.contains('#') =>
            {
                let login = host.login(url).map_or(String::new(), |login| login + "@");
                Access::Web(
                    agent(&uri, host).map_err(refuse)?,
                    url.replacen("://", &format!("://{login}"), 1),
                )
            }
            _ => return Err(refuse("is not a URL that begins with http://, https:// or file:")),
        };
        Ok(Mirror { shown, access })
    }

    /// At most `limit` bytes of the file at `path`. The error is `NotFound` if the mirror says that it lacks that.
    pub fn open(&self, path: &str, limit: u64) -> io::Result<Box<dyn Read>> {
        let (agent, url) = match &self.access {
            Access::Folder(folder) => {
                return Ok(Box::new(File::open(folder.join(path))?.take(limit)));
            }
            Access::Web(agent, url) => (agent, url),
        };
        // Some servers take a plus for a space.
        let request = agent.get(format!("{url}/{}", path.replace('+', "%2B"))).config();
        let patience = PATIENCE + Duration::from_secs(limit / LEAST_RATE);
        match request.timeout_recv_body(Some(patience)).build().call() {
            Ok(answer) => Ok(Box::new(answer.into_body().into_reader().take(limit))),
            Err(ureq::Error::StatusCode(404 | 410)) => {
                Err(io::Error::new(io::ErrorKind::NotFound, "there is no such file"))
            }
            Err(error) => Err(io::Error::other(error.to_string().replace(url, &self.shown))),
        }
    }
}

impl Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
