//! Reads logs and saved Events as people have them: JSON documents, with anything between.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Serialize, de::DeserializeSeed};
use serde_json::Deserializer;

use super::{
    document::Document,
    entry::{Entry, Said},
    record::Record,
};
use crate::model::wording::counted;

/// A longer line is read as a stream, since a whole list of Events can be one line.
const LINE_BYTES: u64 = 1 << 20;
/// The most that one Event may take. etcd stores none above 1.5 MiB.
const RECORD_BYTES: usize = 16 << 20;

/// What became of a file's contents.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Reading {
    pub timelines: u64,
    /// Lines that are not blank, and held no Event and no record of a pod.
    pub skipped_lines: u64,
    /// The places, among those lines or in a list of Events, where a timeline may have been lost.
    pub damaged: u64,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let read = counted(self.timelines, "timeline", "timelines");
        let skipped = counted(self.skipped_lines, "line", "lines");
        write!(f, "read {read}, skipped {skipped}")?;
        match self.damaged {
            0 => Ok(()),
            damaged => {
                let places = counted(damaged, "place", "places");
                write!(f, ", and found it cut off or damaged in {places}")
            }
        }
    }
}

pub fn read(file: impl Read, each: &mut dyn FnMut(Entry)) -> io::Result<Reading> {
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(file);
    let since_record = &Cell::new(0);
    let mut input = BufReader::new(Bounded { text, since_record });
    let mut scanner = Scanner {
        each,
        since_record,
        reading: Reading::default(),
        was_used: false,
    };
    let mut line = Vec::new();
    loop {
        line.clear();
        since_record.set(0);
        match (&mut input).take(LINE_BYTES).read_until(b'\n', &mut line)? {
            0 => return Ok(scanner.reading),
            _ => scanner.scan(&line, &mut input)?,
        }
    }
}

struct Scanner<'a> {
    each: &'a mut dyn FnMut(Entry),
    since_record: &'a Cell<usize>,
    reading: Reading,
    /// The current line has held a record.
    was_used: bool,
}

impl Scanner<'_> {
    /// Reads each document that begins in `line`. The last may go on in `input`.
    fn scan(&mut self, line: &[u8], input: &mut impl BufRead) -> io::Result<()> {
        let is_whole = (line.len() as u64) < LINE_BYTES;
        let (mut rest, mut is_damaged) = (line, false);
        self.was_used = false;
        while let Some(start) = rest.iter().position(|byte| *byte == b'{') {
            let (prefix, mut json) = rest.split_at(start);
            let goes_on = !is_whole || (json.trim_ascii() == b"{" && key_follows(input)?);
            let outcome = if prefix.ends_with(b" timeline=") {
                self.text_log_line(prefix, &mut json)
            } else if goes_on {
                self.document(&mut Deserializer::from_reader(
                    (&mut json).chain(&mut *input),
                ))
            } else {
                self.first_document_in(&mut json)
            };
            match outcome {
                Err(error) if error.is_io() => return Err(error.into()),
                // Other programs' lines have braces too, and JSON of other shapes.
                Err(error) if goes_on || rest[start..].starts_with(b"{\"") => {
                    is_damaged |= !error.is_data() || self.was_used;
                }
                _ => {}
            }
            rest = json;
        }
        if !self.was_used && !line.trim_ascii().is_empty() {
            self.reading.skipped_lines += 1;
            is_damaged |= String::from_utf8_lossy(line).contains("grace_seconds");
        }
        self.reading.damaged += u64::from(is_damaged);
        Ok(())
    }

    /// Parsing a slice is faster than parsing a stream, but it does not tell where it ended.
    fn first_document_in(&mut self, json: &mut &[u8]) -> serde_json::Result<()> {
        let mut input = Deserializer::from_slice(json);
        let outcome = self.document(&mut input);
        if outcome.is_ok() && input.end().is_ok() {
            *json = &[];
            return outcome;
        }
        take_document(json).and(outcome)
    }

    fn text_log_line(&mut self, prefix: &[u8], json: &mut &[u8]) -> serde_json::Result<()> {
        let timeline = String::from_utf8_lossy(take_document(json)?).into_owned();
        let fields = String::from_utf8_lossy(prefix);
        self.pass_on(Record::from_text_log(&fields, timeline));
        Ok(())
    }

    fn document<'de>(
        &mut self,
        input: &mut Deserializer<impl serde_json::de::Read<'de>>,
    ) -> serde_json::Result<()> {
        match Document(&mut |item| self.pass_on(item)).deserialize(input)? {
            Some(record) => self.pass_on(record),
            None => self.was_used = true,
        }
        Ok(())
    }

    fn pass_on(&mut self, record: Record) {
        self.since_record.set(0);
        self.was_used |= record.is_event();
        if let Some(entry) = record.into_entry() {
            self.was_used = true;
            self.reading.timelines += u64::from(matches!(entry.said, Said::Timeline(_)));
            (self.each)(entry);
        }
    }
}

/// Whether an object goes on in the next line. If not, that line may be a record of its own.
fn key_follows(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        match input.fill_buf()?.first() {
            Some(byte) if byte.is_ascii_whitespace() => input.consume(1),
            next => return Ok(next == Some(&b'"')),
        }
    }
}

/// Takes the first document off `json`, or else all up to the fault in it.
fn take_document<'a>(json: &mut &'a [u8]) -> serde_json::Result<&'a [u8]> {
    let mut documents = Deserializer::from_slice(json).into_iter::<serde::de::IgnoredAny>();
    let outcome = documents.next().transpose();
    let end = match &outcome {
        Ok(_) => documents.byte_offset(),
        Err(error) if error.is_eof() || error.line() > 1 => json.len(),
        Err(error) => error.column().saturating_sub(1).clamp(1, json.len()),
    };
    let (document, rest) = json.split_at(end);
    *json = rest;
    outcome.map(|_| document)
}

/// Fails rather than let one value fill the memory.
struct Bounded<'a, R> {
    text: R,
    since_record: &'a Cell<usize>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.text.read(buffer)?;
        self.since_record.update(|since| since + bytes);
        match self.since_record.get() <= RECORD_BYTES {
            true => Ok(bytes),
            false => Err(io::Error::other(format!(
                "it has a JSON value of over {} MiB, which no Event has",
                RECORD_BYTES >> 20
            ))),
        }
    }
}
