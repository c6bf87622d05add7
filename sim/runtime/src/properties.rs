//! `cudaDeviceProp`, filled from the driver's attributes.

use self::Run::{Dropped, Ints, Size};
use crate::args::Ordinal;
use crate::status::Result;

/// The structure's size in CUDA 12, and in CUDA 13, which dropped some fields.
pub const CUDA_12: usize = 1032;
pub const CUDA_13: usize = 1008;

const UUID_AT: usize = 256;
const TOTAL_MEMORY_AT: usize = 288;

/// Neighbouring fields, each named by the `CUdevice_attribute` that holds its value.
enum Run {
    Ints(&'static [i32]),
    Size(i32),
    /// An `int` that only CUDA 12 has.
    Dropped(i32),
}

/// What follows `totalGlobalMem`, as far as the two versions agree. The rest stays zero.
#[rustfmt::skip]
const FIELDS: &[Run] = &[
    // Limits of a launch.
    Size(8), Ints(&[12, 10]), Size(11), Ints(&[1, 2, 3, 4, 5, 6, 7]), Dropped(13), Size(9),
    // Compute capability, alignments and multiprocessors.
    Ints(&[75, 76]), Size(14), Size(51), Dropped(15), Ints(&[16]), Dropped(17), Ints(&[18, 19]),
    Dropped(20),
    // Textures.
    Ints(&[21, 77]), Dropped(69), Ints(&[22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26]),
    Ints(&[47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54]),
    // Surfaces.
    Ints(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]), Size(30),
    // The bus, memory and caches.
    Ints(&[31, 32, 33, 34, 50, 35, 40, 41]), Dropped(36), Ints(&[37, 38, 108, 39, 78, 79, 80]),
    Size(81),
    // Features.
    Ints(&[82, 83, 84, 85, 86]), Dropped(87), Ints(&[88, 89, 90, 91, 95]), Dropped(96), Size(97),
    Ints(&[100, 101, 106, 109]), Size(111),
    Ints(&[99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129]),
];

pub fn of<const LAYOUT: usize>(device: Ordinal) -> Result<[u8; LAYOUT]> {
    let mut bytes = lay_out(|attribute| {
        let mut value = 0;
        driver!(cuDeviceGetAttribute(&raw mut value, attribute, device)).map(|()| value)
    })?;
    driver!(cuDeviceGetName(bytes.as_mut_ptr(), UUID_AT as i32, device))?;
    driver!(cuDeviceGetUuid(bytes[UUID_AT..].as_mut_ptr(), device))?;
    driver!(cuDeviceTotalMem(bytes[TOTAL_MEMORY_AT..].as_mut_ptr(), device))?;
    Ok(bytes)
}

fn lay_out<const LAYOUT: usize>(value_of: impl Fn(i32) -> Result<i32>) -> Result<[u8; LAYOUT]> {
    let mut bytes = [0; LAYOUT];
    let mut end = TOTAL_MEMORY_AT + size_of::<usize>();
    let mut append = |field: &[u8]| {
        end = end.next_multiple_of(field.len()) + field.len();
        bytes[end - field.len()..end].copy_from_slice(field);
    };
    for run in FIELDS {
        match *run {
            Ints(attributes) => {
                for attribute in attributes {
                    append(&value_of(*attribute)?.to_ne_bytes());
                }
            }
            Size(attribute) => append(&(value_of(attribute)? as usize).to_ne_bytes()),
            Dropped(attribute) if LAYOUT == CUDA_12 => append(&value_of(attribute)?.to_ne_bytes()),
            Dropped(_) => {}
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_lie_where_a_c_compiler_puts_them() {
        let (old, new) = (lay_out::<CUDA_12>(Ok).unwrap(), lay_out::<CUDA_13>(Ok).unwrap());
        for (field, attribute, in_old, in_new) in [
            ("major", 75, 360, 360),
            ("multiProcessorCount", 16, 388, 384),
            ("surfaceAlignment", 30, 568, 552),
            ("maxThreadsPerMultiProcessor", 39, 624, 604),
            ("sharedMemPerBlockOptin", 97, 696, 672),
            ("unifiedFunctionPointers", 129, 776, 752),
        ] {
            assert_eq!((old[in_old], new[in_new]), (attribute, attribute), "{field}");
        }
    }
}
