//! A pickle can run any code when it is loaded, so it never is.

use std::path::Path;

use crate::{Error, error::invalid};

const EXTENSIONS: [&str; 5] = ["pt", "pth", "bin", "ckpt", "pkl"];
/// The names are arguments, so that none can become code. Tied tensors must be copied apart.
const CONVERSION: &str = "import sys, torch, safetensors.torch as st; d = torch.load(sys.argv[1], map_location=\"cpu\", weights_only=True); \
    st.save_file({k: v.contiguous().clone() for k, v in d.get(\"state_dict\", d).items()}, sys.argv[2], {\"format\": \"pt\"})";

pub(crate) fn is_pickle(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| EXTENSIONS.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

pub(crate) fn refusal(path: &Path, converted: &Path) -> Error {
    let [from, to] = [path, converted].map(|path| path.to_string_lossy().replace('\'', r"'\''"));
    invalid!(
        "{}: a pickle can run code, so it is never loaded. Convert it to safetensors with\n  python -c '{CONVERSION}' '{from}' '{to}'",
        path.display()
    )
}
