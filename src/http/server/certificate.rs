//! The listeners' certificate. It is read again when its files change, so a renewal needs no restart.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use crate::{
    domain::time::Time,
    system::{metrics, net},
};

const POLL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Certificate {
    files: (PathBuf, PathBuf),
    current: ArcSwap<CertifiedKey>,
}

/// Also says when it expires.
pub fn read((chain, key): &(PathBuf, PathBuf)) -> Result<(CertifiedKey, Time), String> {
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read the TLS key {}: {error}", key.display()))?;
    let wrong = |error: &dyn std::fmt::Display| {
        format!(
            "{} and {} are not a certificate and its key: {error}",
            chain.display(),
            key.display()
        )
    };
    let pair = CertifiedKey::from_der(net::certificates(chain)?, private, &net::cryptography())
        .map_err(|error| wrong(&error))?;
    let own =
        x509_cert::Certificate::from_der(pair.end_entity_cert().map_err(|error| wrong(&error))?)
            .map_err(|error| wrong(&error))?;
    match Time(0)
        + own
            .tbs_certificate()
            .validity()
            .not_after
            .to_unix_duration()
    {
        end if end <= Time::now() => Err(format!(
            "the certificate {} expired at {end}; renew it",
            chain.display()
        )),
        end => Ok((pair, end)),
    }
}

impl Certificate {
    pub fn load(files: &(PathBuf, PathBuf)) -> Result<Arc<Self>, String> {
        let (pair, end) = read(files)?;
        metrics::certificate_expires(end.0);
        Ok(Arc::new(Self {
            files: files.clone(),
            current: ArcSwap::from_pointee(pair),
        }))
    }

    pub fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, String> {
        let builder = rustls::ServerConfig::builder_with_provider(net::cryptography())
            .with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(|error| error.to_string())?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub async fn follow(self: Arc<Self>) {
        let mut seen = None;
        loop {
            let now = [&self.files.0, &self.files.1].map(|path| fs::read(path).ok());
            match seen
                .replace(now.clone())
                .filter(|before| *before == now)
                .map_or_else(|| Some(read(&self.files)), |_| None)
            {
                Some(Ok((pair, end))) if pair.cert != self.current.load().cert => {
                    tracing::info!("loaded the new certificate, which lasts until {end}");
                    metrics::certificate_expires(end.0);
                    self.current.store(Arc::new(pair));
                }
                Some(Err(why)) => tracing::error!("the last good certificate stays in use: {why}"),
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}
