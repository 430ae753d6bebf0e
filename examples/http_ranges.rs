//! Reads checkpoints by ranges from an HTTP server, as from an object store. The longer the latency, the
//! larger the blocks of the plan.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use aggplan::{InputFormat, Job, RangeReader, Runtime, Source};
use safetensors::{Dtype, tensor::TensorView};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const MODELS: usize = 5;
const VALUES: usize = 500_000;

/// One file of a server. A real client would keep its connections, and try a failed read again.
struct HttpFile {
    server: SocketAddr,
    path: String,
    size: u64,
    latency: Duration,
}

/// Returns the value of `Content-Length`, and the body.
fn request(server: SocketAddr, start: &str, headers: &str) -> Fallible<(u64, impl Read + use<>)> {
    let mut stream = TcpStream::connect(server)?;
    let message =
        format!("{start} HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\n{headers}\r\n");
    stream.write_all(message.as_bytes())?;
    let mut stream = BufReader::new(stream);
    let head = read_head(&mut stream)?;
    let status = head.first().ok_or("the server hung up")?;
    if !status.starts_with("HTTP/1.1 2") {
        return Err(io::Error::other(status.clone()).into());
    }
    Ok((header(&head, "Content-Length: ").ok_or("the reply has no length")?.parse()?, stream))
}

fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<String>> {
    stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}

fn header<'h>(head: &'h [String], name: &str) -> Option<&'h str> {
    head.iter().find_map(|line| line.strip_prefix(name))
}

impl HttpFile {
    fn open(server: SocketAddr, path: String, latency: Duration) -> Fallible<Self> {
        let (size, _) = request(server, &format!("HEAD {path}"), "")?;
        Ok(Self { server, path, size, latency })
    }
}

impl RangeReader for HttpFile {
    fn name(&self) -> String {
        format!("http://{}{}", self.server, self.path)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Fallible<()> {
        let range = format!("Range: bytes={offset}-{}\r\n", offset + into.len() as u64 - 1);
        let (length, mut body) = request(self.server, &format!("GET {}", self.path), &range)?;
        if length != into.len() as u64 {
            return Err("the server does not serve ranges".into());
        }
        Ok(body.read_exact(into)?)
    }

    fn latency(&self) -> Duration {
        self.latency
    }

    fn bandwidth(&self) -> f64 {
        1e9
    }
}

/// Serves the files as `/0`, `/1` and so on, on this machine.
fn serve(files: Vec<Vec<u8>>) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let files = Arc::new(files);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let files = files.clone();
            thread::spawn(move || answer(stream, &files));
        }
    });
    Ok(address)
}

fn answer(mut stream: TcpStream, files: &[Vec<u8>]) -> Fallible<()> {
    let head = read_head(&mut BufReader::new(&stream))?;
    let path = head.first().and_then(|start| start.split([' ', '/']).nth(2)).unwrap_or_default();
    let Some(file) = path.parse().ok().and_then(|index: usize| files.get(index)) else {
        return Ok(stream.write_all(b"HTTP/1.1 404 Not Found\r\n\r\n")?);
    };
    let Some((first, last)) = header(&head, "Range: bytes=").and_then(|it| it.split_once('-'))
    else {
        return Ok(write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", file.len())?);
    };
    let part = file.get(first.parse()?..=last.parse()?).ok_or("the range is past the end")?;
    let head = format!("HTTP/1.1 206 Partial Content\r\nContent-Length: {}\r\n\r\n", part.len());
    Ok(stream.write_all(&[head.as_bytes(), part].concat())?)
}

/// Value `j` of model `i` is `i + j`.
fn serve_models() -> Fallible<SocketAddr> {
    let mut files = Vec::new();
    for model in 0..MODELS {
        let bytes: Vec<u8> =
            (0..VALUES).flat_map(|at| ((model + at) as f32).to_le_bytes()).collect();
        let tensor = TensorView::new(Dtype::F32, vec![VALUES], &bytes)?;
        files.push(safetensors::serialize([("weight", tensor)], None)?);
    }
    Ok(serve(files)?)
}

fn median_of_models(server: SocketAddr, latency: Duration) -> Fallible<Job<'static>> {
    let files = (0..MODELS).map(|model| HttpFile::open(server, format!("/{model}"), latency));
    let models = Source::ranged(files.collect::<Fallible<Vec<_>>>()?, InputFormat::Safetensors)?;
    Ok(Job::recipe("median")?.input("X", models))
}

fn main() -> Fallible<()> {
    let server = serve_models()?;
    let runtime = Runtime::builder().memory(64 << 20).threads(2).build()?;
    for latency in [Duration::from_micros(10), Duration::from_millis(50)] {
        let job = median_of_models(server, latency)?;
        let plan = runtime.optimize(&job)?;
        println!("{}{:?}\n", plan.explain(), &plan.run()?.values::<f32>("result")?[..4]);
    }
    Ok(())
}

#[test]
fn latency_changes_the_blocks_and_not_the_result() {
    let server = serve_models().unwrap();
    let runtime = Runtime::builder().memory(64 << 20).threads(2).build().unwrap();
    let expected: Vec<f32> = (0..VALUES).map(|at| (2 + at) as f32).collect();
    let [near, far] = [Duration::from_micros(10), Duration::from_millis(50)].map(|latency| {
        let job = median_of_models(server, latency).unwrap();
        let plan = runtime.optimize(&job).unwrap();
        assert!(plan.run().unwrap().values::<f32>("result").unwrap() == expected);
        match plan.tree().operations[0].kind {
            aggplan::tree::OperationKind::Pass(pass) => pass.block_columns,
            ref other => panic!("{other:?} is no pass"),
        }
    });
    assert!(far >= 2 * near, "{near} and {far}");
}

#[test]
fn the_clients_own_error_reaches_the_caller() {
    let server = serve(Vec::new()).unwrap();
    let gone = HttpFile { server, path: "/7".into(), size: 1000, latency: Duration::ZERO };
    let error = Source::ranged([gone], InputFormat::Safetensors).unwrap_err();
    assert_eq!(error.kind(), aggplan::ErrorKind::Source);
    assert!(error.own::<io::Error>().unwrap().to_string().contains("404"), "{error}");
}
