//! A GPU's UUID, as `nvidia-smi` writes it.

pub fn uuid_text(uuid: [u8; 16], is_slice: bool) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
    format!("{}-{}", if is_slice { "MIG" } else { "GPU" }, groups.join("-"))
}

pub(super) fn uuid_from_text(text: &str) -> Option<[u8; 16]> {
    let hex = text.split_once('-')?.1.replace('-', "");
    u128::from_str_radix(&hex, 16).ok().map(u128::to_be_bytes)
}
