//! Keeps 12 MiB through cudarc. Its tests are for cargo-nextest to run under the preload.

use cudarc::driver::CudaContext;

fn keep_weights() {
    let stream = CudaContext::new(0).unwrap().default_stream();
    drop(stream.alloc_zeros::<u8>(5 << 20).unwrap());
    std::mem::forget(stream.alloc_zeros::<f32>(3 << 20).unwrap());
}

fn main() {
    keep_weights();
    // As an engine, it stays for that many seconds.
    if let Some(seconds) = std::env::args().nth(1) {
        println!("ready");
        std::thread::sleep(std::time::Duration::from_secs(seconds.parse().unwrap()));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    #[test]
    fn keeps_its_own() {
        super::keep_weights();
    }

    #[test]
    fn leaves_an_engine() {
        let mut command = Command::new(std::env::var("ENGINE").unwrap());
        let engine = command.arg("5").stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        engine.unwrap().stdout.unwrap().read_exact(&mut [0; 6]).unwrap();
    }
}
