//! The listeners' certificate. It is read again when its files change, so a renewal needs no restart.

use std::{error::Error, fs, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use rustls::{
    pki_types::{
        PrivateKeyDer,
        pem::{self, PemObject},
    },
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

/// The certificate and key that the listeners present, and the files that they come from.
#[derive(Debug)]
pub struct Certificate {
    files: (PathBuf, PathBuf),
    current: ArcSwap<CertifiedKey>,
}

/// Why a certificate and its key cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot read the TLS key {key}: {error}")]
    UnreadableKey { key: PathBuf, error: pem::Error },
    #[error(transparent)]
    Tls(#[from] net::TlsError),
    #[error("{chain} and {key} are not a certificate and its key: {error}")]
    NotAPair {
        chain: PathBuf,
        key: PathBuf,
        error: Box<dyn Error + Send + Sync>,
    },
    #[error("the certificate {chain} expired at {end}; renew it")]
    Expired { chain: PathBuf, end: Time },
}

/// Reads and checks a certificate chain and its key. Returns them, and when the certificate expires.
pub fn read((chain, key): &(PathBuf, PathBuf)) -> Result<(CertifiedKey, Time), CertificateError> {
    let private =
        PrivateKeyDer::from_pem_file(key).map_err(|error| CertificateError::UnreadableKey {
            key: key.clone(),
            error,
        })?;
    let not_a_pair = |error| CertificateError::NotAPair {
        chain: chain.clone(),
        key: key.clone(),
        error,
    };
    let pair = CertifiedKey::from_der(net::certificates(chain)?, private, &net::cryptography())
        .map_err(|error| not_a_pair(error.into()))?;
    let end = expiry(&pair).map_err(not_a_pair)?;
    if end <= Time::now() {
        return Err(CertificateError::Expired {
            chain: chain.clone(),
            end,
        });
    }
    Ok((pair, end))
}

fn expiry(pair: &CertifiedKey) -> Result<Time, Box<dyn Error + Send + Sync>> {
    let own = x509_cert::Certificate::from_der(pair.end_entity_cert()?)?;
    let not_after = own.tbs_certificate().validity().not_after;
    Ok(Time(0) + not_after.to_unix_duration())
}

impl Certificate {
    pub fn load(files: &(PathBuf, PathBuf)) -> Result<Arc<Self>, CertificateError> {
        let (pair, end) = read(files)?;
        metrics::certificate_expires(end.0);
        Ok(Arc::new(Self {
            files: files.clone(),
            current: ArcSwap::from_pointee(pair),
        }))
    }

    /// What shakes hands for a listener, always with the newest certificate.
    pub fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, CertificateError> {
        let builder = rustls::ServerConfig::builder_with_provider(net::cryptography())
            .with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(net::TlsError::Settings)?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Watches the files for as long as the server runs.
    pub async fn follow(self: Arc<Self>) {
        let mut seen = None;
        loop {
            let contents = [&self.files.0, &self.files.1].map(|path| fs::read(path).ok());
            if seen.as_ref() != Some(&contents) {
                seen = Some(contents);
                self.reload();
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn reload(&self) {
        match read(&self.files) {
            Ok((pair, end)) => {
                if pair.cert != self.current.load().cert {
                    tracing::info!("loaded the new certificate, which lasts until {end}");
                    metrics::certificate_expires(end.0);
                    self.current.store(Arc::new(pair));
                }
            }
            Err(error) => tracing::error!("the last good certificate stays in use: {error}"),
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}
