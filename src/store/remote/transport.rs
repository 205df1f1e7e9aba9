//! One HTTP exchange: connections, redirects, and what a failure means. The runtime and clients are
//! made on first use and shared by the process. No message from here holds a URL.

use std::error::Error as StdError;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, SystemTime};

use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue, LOCATION, RANGE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};
use tokio::runtime::{self, Runtime};
use url::{Host, Url};

use crate::error::ErrorKind;
use crate::{Error, Result, err};

pub const REQUESTS_PER_SOURCE: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest silence before or within a reply. A slow reply may take as long as it needs.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 10;

/// Why one attempt failed.
pub enum Fault {
    /// Asking again would give the same answer.
    Lasting(Error),
    Passing(Error),
    /// The server says how long to wait.
    Busy(Error, Duration),
    Unreachable(Error),
    Stalled,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = root_cause(&error);
        if error.is_builder() {
            Self::Lasting(err!("the request cannot be made: {cause}"))
        } else if error.is_connect() {
            Self::Unreachable(err!("cannot connect: {cause}"))
        } else if error.is_timeout() {
            Self::Stalled
        } else {
            Self::Passing(err!("the reply broke off: {cause}"))
        }
    }
}

pub fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().map_or(error, root_cause)
}

pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(8));
        let mut builder = runtime::Builder::new_multi_thread();
        Ok(builder.worker_threads(threads).thread_name("network").enable_all().build()?)
    });
    Ok(RUNTIME.as_ref().map_err(Error::clone)?.block_on(work))
}

pub fn client_for(url: &Url) -> Result<&'static Client> {
    static CLIENTS: [[OnceLock<Result<Client>>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let (secure, direct) = (url.scheme() == "https", is_beyond_proxies(url));
    let client = CLIENTS[usize::from(secure)][usize::from(direct)].get_or_init(|| new_client(secure, direct));
    client.as_ref().map_err(Error::clone)
}

/// Loopback and link-local addresses would mean something else to a proxy.
fn is_beyond_proxies(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_link_local(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn new_client(secure: bool, direct: bool) -> Result<Client> {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("arrayfs/", env!("CARGO_PKG_VERSION")))
        .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]))
        // HTTP/2 would put all requests on one connection, which stores limit in speed.
        .http1_only()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .pool_max_idle_per_host(REQUESTS_PER_SOURCE);
    if !secure {
        builder = builder.tls_certs_only([]);
    }
    if direct {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| err!("cannot set up HTTP: {}", root_cause(&error)))
}

/// Sends a request and follows its redirects. Credentials never go on to another origin.
pub async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    let (client, request) = request.build_split();
    let request = request?;
    let (origin, headers) = (request.url().origin(), request.headers().clone());
    let mut reply = client.execute(request).await?;
    for _ in 0..MAX_REDIRECTS {
        let target = header(&reply, LOCATION.as_str()).filter(|_| reply.status().is_redirection());
        let Some(target) = target.and_then(|target| reply.url().join(target).ok()) else { return Ok(reply) };
        if reply.url().scheme() == "https" && target.scheme() != "https" {
            return Err(err!("the server redirects from HTTPS to an insecure address").into());
        }
        let kept = headers.iter().filter(|(name, _)| *name == RANGE || target.origin() == origin);
        let kept = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        reply = client_for(&target)?.get(target).headers(kept).send().await?;
    }
    Err(err!("the server redirects more than {MAX_REDIRECTS} times").into())
}

pub fn header<'a>(reply: &'a Response, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

pub fn date(reply: &Response, name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(header(reply, name)?).ok()
}

pub fn now_at_server(reply: &Response) -> SystemTime {
    date(reply, "date").unwrap_or_else(SystemTime::now)
}

/// A reply that is not what was asked for. Its body may echo secrets, so only S3's one-word
/// fields are kept.
pub struct Refusal {
    status: StatusCode,
    code: Option<String>,
    bucket_region: Option<String>,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub async fn read(mut reply: Response) -> Self {
        let mut body = Vec::new();
        // Reading a short body to its end leaves the connection fit for reuse.
        while body.len() < 1 << 16
            && let Ok(Some(piece)) = reply.chunk().await
        {
            body.extend_from_slice(&piece);
        }
        let body = String::from_utf8_lossy(&body);
        let word = |text: Option<&str>| {
            let is_word = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            text.filter(|text| text.len() < 64).filter(is_word).map(String::from)
        };
        let field = |tag| Some(body.split_once(tag)?.1.split_once('<')?.0);
        let bucket_region = word(header(&reply, "x-amz-bucket-region").or(field("<Region>")));
        let retry_after = header(&reply, "retry-after").and_then(|text| match text.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => date(&reply, "retry-after")?.duration_since(now_at_server(&reply)).ok(),
        });
        Self { status: reply.status(), code: word(field("<Code>")), bucket_region, retry_after }
    }

    pub fn means_absent(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.code.as_deref() != Some("NoSuchBucket")
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal { status, code, bucket_region, retry_after }: Refusal) -> Self {
        let named = code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
        let error = err!("the server answered {status}{named}");
        match (status.as_u16(), bucket_region) {
            (408 | 429 | 500 | 502..=504 | 506.., _) => match retry_after {
                Some(wait) => Self::Busy(error, wait),
                None => Self::Passing(error),
            },
            (301 | 400, Some(region)) => {
                error.cure(format_args!("the bucket is elsewhere: set region = {region:?}")).into()
            }
            (301, None) => error.cure("set `region` or `endpoint` to those of the bucket").into(),
            (403, _) if code.is_some() => {
                let cure = "check the credentials, and note that without the right to list a bucket, \
                            an absent object is refused too";
                error.cure(cure).of_kind(ErrorKind::Denied).into()
            }
            (403, _) => error.of_kind(ErrorKind::Denied).into(),
            _ => error.into(),
        }
    }
}
