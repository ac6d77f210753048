//! Windows's search for a program. The standard library only tries `.exe`, and npm installs
//! `.cmd` shims.

use std::path::{Path, PathBuf};

/// The first file that `program` names in `folders`, with one of the `;`-separated `extensions`.
pub(crate) fn resolve(program: &str, folders: &[PathBuf], extensions: &str) -> Option<PathBuf> {
    let extensions = extensions.to_lowercase();
    let extensions: Vec<&str> = extensions.split(';').filter(|e| !e.is_empty()).collect();
    let lowered = program.to_lowercase();
    let complete = extensions.iter().any(|extension| lowered.ends_with(extension));
    let endings = if complete { vec![""] } else { extensions };
    let has_folder = Path::new(program).components().count() > 1;
    let folders = if has_folder { &[PathBuf::new()] } else { folders };
    folders
        .iter()
        .flat_map(|folder| endings.iter().map(move |end| folder.join(format!("{program}{end}"))))
        .find(|candidate| candidate.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_shim_and_not_the_shell_script_beside_it() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("Program Files");
        std::fs::create_dir(&folder).unwrap();
        for name in ["npx", "npx.cmd"] {
            std::fs::write(folder.join(name), "").unwrap();
        }
        let folders = [root.path().to_owned(), folder.clone()];
        let shim = Some(folder.join("npx.cmd"));
        assert_eq!(resolve("npx", &folders, ".EXE;.CMD"), shim);
        assert_eq!(resolve("npx.cmd", &folders, ".EXE;.CMD"), shim);
        assert_eq!(resolve(folder.join("npx").to_str().unwrap(), &[], ".EXE;.CMD"), shim);
        assert_eq!(resolve("npx", &folders, ".EXE"), None);
    }
}
