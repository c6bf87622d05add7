//! The weights of a recurrent network, which cuDNN lays out in one buffer. Here each layer's
//! matrices lie side by side, and then its biases, with no padding.

use std::ffi::CStr;
use std::mem::transmute;

use crate::args::{Address, Passed};
use crate::status::{Result, Status, result_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Matrix,
    Bias,
}

/// The settings in a `cudnnRNNDescriptor_t` that shape its weights.
#[derive(Default)]
pub struct Network {
    cell: i32,
    biases: i32,
    is_bidirectional: i32,
    skips_input: i32,
    data_type: i32,
    input: i32,
    hidden: i32,
    projection: i32,
    layers: i32,
}

/// A matrix or a bias.
struct Weights {
    /// Its part, its layer with each direction counted, and its `linLayerID`.
    name: (Part, i32, i32),
    rows: i32,
    columns: i32,
}

impl Network {
    pub fn read(descriptor: Passed) -> Result<Self> {
        type Out<'a> = Option<&'a mut i32>;
        #[rustfmt::skip]
        type Get = extern "C" fn(
            Passed, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out, Out,
        ) -> i32;
        // SAFETY: the documented signature, in which an output may be null.
        let get = unsafe { transmute::<Passed, Get>(real(c"cudnnGetRNNDescriptor_v8")?) };
        let mut it = Self::default();
        #[rustfmt::skip]
        let status = get(
            descriptor, None, Some(&mut it.cell), Some(&mut it.biases),
            Some(&mut it.is_bidirectional), Some(&mut it.skips_input), Some(&mut it.data_type),
            None, None, Some(&mut it.input), Some(&mut it.hidden), Some(&mut it.projection),
            Some(&mut it.layers), None, None,
        );
        result_of(status).map(|()| it)
    }

    pub fn bytes(&self) -> u64 {
        self.weights().map(|weights| self.bytes_of(&weights)).sum()
    }

    /// Stores the part's shape in `tensor`, and gives its address, or null if there is no such part.
    pub fn describe(
        &self,
        part: Part,
        layer: i32,
        id: i32,
        space: Address,
        tensor: Passed,
    ) -> Result<Address> {
        let is_wanted = |weights: &Weights| weights.name == (part, layer, id);
        let Some(Weights { rows, columns, .. }) = self.weights().find(is_wanted) else {
            return Ok(0);
        };
        if !tensor.is_null() {
            type Set = extern "C" fn(Passed, i32, i32, &[i32; 3], &[i32; 3]) -> i32;
            // SAFETY: the documented signature, for three dimensions.
            let set = unsafe { transmute::<Passed, Set>(real(c"cudnnSetTensorNdDescriptor")?) };
            let strides = [rows * columns, columns, 1];
            result_of(set(tensor, self.data_type, 3, &[1, rows, columns], &strides))?;
        }
        let before = self.weights().take_while(|weights| !is_wanted(weights));
        Ok(space + before.map(|weights| self.bytes_of(&weights)).sum::<u64>())
    }

    fn weights(&self) -> impl Iterator<Item = Weights> {
        let (hidden, directions) = (self.hidden, 1 + self.is_bidirectional);
        // By `cudnnRNNMode_t`: an LSTM, a GRU, or a plain cell.
        let gates = match self.cell {
            2 => 4,
            3 => 3,
            _ => 1,
        };
        // By `cudnnRNNBiasMode_t`: none, on the input, on both, or on the state.
        let biased = match self.biases {
            0 => 0..0,
            1 => 0..gates,
            2 => 0..2 * gates,
            _ => gates..2 * gates,
        };
        let layers = (0..self.layers * directions).flat_map(move |layer| {
            let input = match layer < directions {
                true => self.input * (1 - self.skips_input),
                false => self.projection * directions,
            };
            let one =
                move |part, id, rows, columns| Weights { name: (part, layer, id), rows, columns };
            let on_input = (0..gates).map(move |id| one(Part::Matrix, id, hidden, input));
            let on_state =
                (gates..2 * gates).map(move |id| one(Part::Matrix, id, hidden, self.projection));
            let projection = (self.projection < hidden)
                .then(|| one(Part::Matrix, 2 * gates, self.projection, hidden));
            let biases = biased.clone().map(move |id| one(Part::Bias, id, hidden, 1));
            on_input.chain(on_state).chain(projection).chain(biases)
        });
        layers.filter(|weights| weights.columns > 0)
    }

    fn bytes_of(&self, weights: &Weights) -> u64 {
        // By `cudnnDataType_t`: float, double, or one of the two halves.
        let element = match self.data_type {
            0 => 4,
            1 => 8,
            _ => 2,
        };
        weights.rows as u64 * weights.columns as u64 * element
    }
}

/// A function of the real cuDNN, which has made the descriptors and so is loaded.
fn real(name: &CStr) -> Result<Passed> {
    // SAFETY: both names are terminated. A null handle would only widen the search.
    let function = unsafe {
        let library = libc::dlopen(c"libcudnn.so.9".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(library, name.as_ptr())
    };
    if function.is_null() { Err(Status::NOT_SUPPORTED) } else { Ok(function) }
}
