use anyhow::Result;

use super::{TextOrJson, emit};
use crate::libraries;

/// Print the absolute path of libgputrace.so, for LD_PRELOAD
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let path = libraries::shim()?;
    let text = match arguments.format {
        TextOrJson::Text => path.display().to_string(),
        TextOrJson::Json => serde_json::json!({"path": path}).to_string(),
    };
    emit(&(text + "\n"), None).map(|()| 0)
}
