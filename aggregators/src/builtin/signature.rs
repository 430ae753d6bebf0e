//! Checks the intrinsics of the built-in aggregators that work element by element.

use crate::{
    DType, Intrinsic, Result,
    error::{invalid, require},
};

/// The form of an intrinsic that aggregates one tensor of a known shape, element by element.
#[derive(Default)]
pub(super) struct Signature {
    pub is_weighted: bool,
    pub has_any_output_dtype: bool,
    /// It is one number, or a list for which the output has a last axis.
    pub parameter: Option<&'static str>,
    /// The names of further parameters beside that one, each of one number.
    pub numbers: &'static [&'static str],
}

/// The values of one contribution.
pub(super) struct RowType {
    pub dtype: DType,
    pub width: usize,
}

impl Signature {
    /// Refuses an intrinsic of another form.
    pub fn check(&self, intrinsic: &Intrinsic) -> Result<RowType> {
        let Intrinsic { uri, inputs, outputs, parameters, nested, .. } = intrinsic;
        require!(
            inputs.len() == if self.is_weighted { 2 } else { 1 },
            "`{uri}` takes one value and {} weights",
            if self.is_weighted { "needs" } else { "no" }
        );
        require!(outputs.len() == 1, "`{uri}` has one output");
        require!(nested.is_empty(), "`{uri}` takes no nested intrinsics");
        let input = &inputs[0];
        let output = &outputs[0];
        require!(
            inputs.iter().chain(outputs).all(|spec| spec.dtype != DType::String),
            "`{uri}` takes numbers, not strings"
        );
        let list = self.parameter.and_then(|name| intrinsic.list(name));
        let has_list_axis = list.is_some_and(|list| {
            output.shape.split_last() == Some((&Some(list.len()), &input.shape[..]))
        });
        require!(
            input.shape == output.shape || has_list_axis,
            "the input and output of `{uri}` differ in shape"
        );
        require!(
            self.has_any_output_dtype || input.dtype == output.dtype,
            "the input and output of `{uri}` differ in dtype"
        );
        require!(
            inputs[1..].iter().all(|weight| weight.element_count() == Some(1)),
            "the weight of `{uri}` must be one number"
        );
        for name in self.numbers {
            require!(intrinsic.number(name).is_some(), "`{uri}` needs one number, `{name}`");
        }
        match self.parameter {
            None => {
                require!(parameters.is_empty(), "`{uri}` takes no parameters");
            }
            Some(name) => {
                let is_given = has_list_axis || intrinsic.number(name).is_some();
                require!(
                    is_given && parameters.len() == 1 + self.numbers.len(),
                    "`{uri}` takes one number, `{name}`, or a list for a last axis of its output"
                );
            }
        }
        // The limit keeps the size of any state within what can be addressed.
        let width = input.element_count().filter(|&width| width < isize::MAX as usize / 128);
        let width = width.ok_or_else(|| invalid!("`{uri}` needs a known, possible shape"))?;
        Ok(RowType { dtype: input.dtype, width })
    }
}
