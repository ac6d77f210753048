use std::io;

use towline_model::Failure;
use towline_session::{Home, create_private, text_file};

/// Shorter than this could be guessed.
const SHORTEST: usize = 32;

/// The bearer token that every request over TCP needs. It is made the first time.
pub fn token(home: &Home) -> Result<String, Failure> {
    let path = home.own("daemon").join("token");
    let reading = || {
        if !path.exists() {
            let mut random = [0; 32];
            getrandom::fill(&mut random).map_err(io::Error::other)?;
            create_private(&path, format!("{}\n", hex::encode(random)).as_bytes())?;
        }
        let token = text_file::read_settings(&path)?.trim().to_owned();
        match token.len() >= SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(token),
            false => Err(io::Error::other(format!(
                "it must be one word of {SHORTEST} or more ASCII characters; remove it to get a new one"
            ))),
        }
    };
    reading().map_err(|error: io::Error| {
        Failure::runtime(format_args!("Cannot use {}: {error}", path.display()))
    })
}
