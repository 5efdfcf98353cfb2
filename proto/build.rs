fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["guest.proto", "cri.proto"];
    files.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    let descriptors = protox::compile(files, ["."])?;
    tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?;
    Ok(())
}
