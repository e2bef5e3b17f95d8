//! Connecting to the leader, and making calls that end in bounded time.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_app::ports::ImportError;
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::gossip::gossip_client::GossipClient;
use leat_wire::event_store::client::gossip::member_info::VNodeState;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::time::timeout;
use tonic::metadata::{AsciiMetadataValue, MetadataValue};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

use crate::{Address, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For each answer, and each message of a read.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// The most that HTTP/2 allows, so that a read of the log which is not being taken holds up no other call.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

pub struct Connection {
    pub channel: Channel,
    authorization: Option<AsciiMetadataValue>,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Self> {
        let mut failure = ImportError::SourceUnavailable("no node says that it is the leader".into());
        for host in &address.hosts {
            let attempt = async {
                let seed = Self::to(address, host).await?;
                if !address.discovers {
                    return Ok(Some(seed));
                }
                match seed.leader().await? {
                    Some(leader) => Self::to(address, &leader).await.map(Some),
                    None => Ok(None),
                }
            };
            match attempt.await {
                Ok(Some(connection)) => return Ok(connection),
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn to(address: &Address, host: &str) -> Result<Self> {
        let invalid =
            |error: &dyn Error| ImportError::Refused(format!("cannot use SOURCE: {}", explain(error)));
        let scheme = if address.has_tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{host}"))
            .map_err(|error| invalid(&error))?
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if address.has_tls {
            let mut tls = ClientTlsConfig::new();
            if let Some((certificate, key)) = address.certificate_file.as_ref().zip(address.key_file.as_ref())
            {
                tls = tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
            }
            let secured = match &address.authority_file {
                _ if !address.verifies_certificate => {
                    endpoint.tls_config_with_verifier(tls, Arc::new(Unverified))
                }
                Some(file) => endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(read_pem(file)?))),
                None => endpoint.tls_config(tls.with_native_roots()),
            };
            endpoint = secured.map_err(|error| invalid(&error))?;
        }
        let unreachable = |cause: String| {
            ImportError::SourceUnavailable(format!(
                "cannot connect to {host} ({cause}); check the address, tls and tlsCaFile"
            ))
        };
        let channel = match timeout(CONNECT_TIMEOUT, endpoint.connect()).await {
            Ok(connected) => connected.map_err(|error| unreachable(explain(&error)))?,
            Err(_) => return Err(unreachable(format!("no answer in {CONNECT_TIMEOUT:?}"))),
        };
        let basic = address.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        Ok(Self { channel, authorization: basic.and_then(|basic| basic.parse().ok()) })
    }

    async fn leader(&self) -> Result<Option<String>> {
        let mut gossip = GossipClient::new(self.channel.clone());
        let members = answer(gossip.read(Empty {})).await.map_err(failure)?.into_inner().members;
        let leader =
            members.into_iter().find(|member| member.is_alive && member.state() == VNodeState::Leader);
        Ok(leader.and_then(|leader| leader.http_end_point).map(|at| {
            if at.address.contains(':') {
                format!("[{}]:{}", at.address, at.port)
            } else {
                format!("{}:{}", at.address, at.port)
            }
        }))
    }

    /// A follower may lack the newest events, so only the leader may answer.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("requires-leader", MetadataValue::from_static("true"));
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }
}

pub async fn answer<T>(
    call: impl Future<Output = std::result::Result<T, Status>>,
) -> std::result::Result<T, Status> {
    let silence = || Status::deadline_exceeded(format!("no answer in {ANSWER_TIMEOUT:?}"));
    timeout(ANSWER_TIMEOUT, call).await.unwrap_or_else(|_| Err(silence()))
}

/// The value of a trailer, which is how KurrentDB says what went wrong.
pub fn trailer<'a>(status: &'a Status, name: &str) -> &'a str {
    status.metadata().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn failure(status: Status) -> ImportError {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => ImportError::Refused(
            "the source refuses the login; give a member of $admins, as in kurrentdb://USER:PASSWORD@HOST"
                .into(),
        ),
        _ if trailer(&status, "exception") == "not-leader" => ImportError::SourceUnavailable(format!(
            "this node is not the leader, which is {}:{}; start SOURCE with kurrentdb+discover://",
            trailer(&status, "leader-endpoint-host"),
            trailer(&status, "leader-endpoint-port")
        )),
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Aborted => {
            ImportError::SourceUnavailable(status.message().into())
        }
        _ => match status.source() {
            Some(cause) => {
                ImportError::SourceUnavailable(format!("{}; if it never answers, check tls", explain(cause)))
            }
            None => ImportError::Refused(format!(
                "the source refuses a read ({:?}): {}",
                status.code(),
                status.message()
            )),
        },
    }
}

/// The innermost error, since tonic's own text, such as "transport error", omits the cause.
fn explain(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), explain)
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let pem = std::fs::read(path)
        .map_err(|error| ImportError::Refused(format!("cannot read {} ({error})", path.display())))?;
    Ok(leat_domain::json::without_bom(&pem).to_vec())
}

/// For `tlsVerifyCert=false`. Anyone can make a certificate that it accepts, so a signature would prove nothing.
#[derive(Debug)]
struct Unverified;

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        vec![ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ED25519, RSA_PSS_SHA256, RSA_PKCS1_SHA256]
    }
}
