//! Finds an instruction's line in a code object's table. `offset` counts two-byte code units.

/// 3.10: pairs of a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|change| *change != i8::MIN);
        line = line.wrapping_add(change.unwrap_or(0).into());
        end += usize::from(length);
        if offset * 2 < end {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// 3.11 on: entries whose first byte alone has its top bit set, and gives their form and length.
pub fn in_locations(table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        end += usize::from(entry[0] & 7) + 1;
        if offset < end {
            return line.try_into().ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

/// Six bits a byte, the lowest first; bit 0 of the result is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value =
        bytes[..length].iter().rfold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}
