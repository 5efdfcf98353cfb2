//! A terminal session's output as an asciicast v2 file. Input is left out, since it holds passwords that never echo.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::conversation::TerminalEvent;
use vn_agent_protocol::route::PodRequest;

use crate::audit::Record;
use crate::options::Options;
use vc_daemon::Bucket;

/// A size is about 30 bytes of JSON.
const MAX_INCOMPLETE_SIZE: usize = 256;

/// About what a new file takes on disk.
const FILE_COST: usize = 8192;

pub struct Recording<W = File> {
    file: W,
    room: usize,
    started: Instant,
    incomplete_character: Vec<u8>,
    incomplete_size: Vec<u8>,
}

impl Recording {
    /// `None` if this session is not to be recorded.
    pub async fn start(options: &Options, wanted: &PodRequest, record: &mut Record) -> Result<Option<Self>, Refusal> {
        let is_terminal = wanted.action.streams().is_some_and(|streams| streams.tty);
        let Some(folder) = options.recording_dir.as_ref().filter(|_| is_terminal) else { return Ok(None) };
        let now = SystemTime::now();
        let time = humantime::format_rfc3339_nanos(now).to_string().replace(':', "");
        let name = format!("{}_{time}.cast", record.tenant.cluster_key);
        let header = json!({
            "version": 2,
            "width": 80,
            "height": 24,
            "timestamp": now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            "title": format!("{} {}/{}", record.tenant.name, wanted.namespace, wanted.pod),
            "command": record.command.as_deref().unwrap_or("attach"),
        });
        let (path, room) = (folder.join(&name), (options.max_recording_mib as usize) << 20);
        let tenant = record.tenant.clone();
        let created = tokio::task::spawn_blocking(move || {
            charge(&tenant.recorded_bytes, FILE_COST)?;
            Self::new(OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?, room, &header)
        });
        match created.await.map_err(io::Error::from).flatten() {
            Ok(recording) => {
                record.recording = Some(name);
                Ok(Some(recording))
            }
            Err(error) => {
                let message = format!("this terminal session can't be recorded: {error}");
                Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message))
            }
        }
    }
}

impl<W: Write> Recording<W> {
    fn new(mut file: W, room: usize, header: &Value) -> io::Result<Self> {
        file.write_all(format!("{header}\n").as_bytes())?;
        Ok(Self { file, room, started: Instant::now(), incomplete_character: Vec::new(), incomplete_size: Vec::new() })
    }

    pub fn write(&mut self, events: Vec<TerminalEvent>, allowance: &Bucket) -> io::Result<()> {
        let seconds = self.started.elapsed().as_micros() as f64 / 1e6;
        let mut lines = String::new();
        for event in events {
            let (code, texts) = match event {
                TerminalEvent::Output(bytes) => ("o", vec![self.whole_characters(&bytes)]),
                TerminalEvent::Resize(bytes) => ("r", self.whole_sizes(&bytes)),
            };
            lines.extend(
                texts.iter().filter(|text| !text.is_empty()).map(|text| format!("{}\n", json!([seconds, code, text]))),
            );
        }
        self.room =
            self.room.checked_sub(lines.len()).ok_or(io::Error::other("its recording has reached the limit"))?;
        charge(allowance, lines.len())?;
        self.file.write_all(lines.as_bytes())
    }

    /// A frame may end in the middle of a character.
    fn whole_characters(&mut self, bytes: &[u8]) -> String {
        let bytes = [&self.incomplete_character, bytes].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let (whole, rest) = bytes.split_at(bytes.len() - if may_go_on { tail.len() } else { 0 });
        self.incomplete_character = rest.to_vec();
        String::from_utf8_lossy(whole).into_owned()
    }

    fn whole_sizes(&mut self, bytes: &[u8]) -> Vec<String> {
        let bytes = [&self.incomplete_size, bytes].concat();
        let mut values = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>();
        // Go's decoder ignores case, and clients differ.
        let side = |size: &Value, name: &str| size[name].as_u64().or(size[name.to_lowercase()].as_u64());
        let sizes = values.by_ref().map_while(Result::ok);
        let sizes =
            sizes.filter_map(|size| Some(format!("{}x{}", side(&size, "Width")?, side(&size, "Height")?))).collect();
        let rest = &bytes[values.byte_offset()..];
        self.incomplete_size = if rest.len() <= MAX_INCOMPLETE_SIZE { rest.to_vec() } else { Vec::new() };
        sizes
    }
}

fn charge(allowance: &Bucket, bytes: usize) -> io::Result<()> {
    if allowance.try_take(bytes) {
        Ok(())
    } else {
        Err(io::Error::other("this cluster has used up its recordings for the hour"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_and_sizes_survive_any_cut() {
        let (output, sizes) =
            ("é\u{1b}[1m→\"😀\r\n".as_bytes(), br#"{"Width":100,"Height":30} {"width":7,"height":5}"#);
        let allowance = Bucket::new(1 << 20, std::time::Duration::from_secs(1));
        for length in 1..10 {
            let mut recording = Recording::new(Vec::new(), 1 << 20, &json!({})).unwrap();
            recording
                .write(output.chunks(length).map(|it| TerminalEvent::Output(it.to_vec())).collect(), &allowance)
                .unwrap();
            recording
                .write(sizes.chunks(length).map(|it| TerminalEvent::Resize(it.to_vec())).collect(), &allowance)
                .unwrap();
            let lines = str::from_utf8(&recording.file).unwrap().lines().skip(1);
            let events: Vec<(f64, String, String)> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
            let texts = |code| events.iter().filter(|it| it.1 == code).map(|it| it.2.as_str()).collect::<Vec<_>>();
            assert_eq!(texts("o").concat().as_bytes(), output);
            assert_eq!(texts("r"), ["100x30", "7x5"]);
        }
    }
}
