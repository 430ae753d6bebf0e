//! x
impl crate::Runtime {
    /// x
    pub fn calibrate(&self) -> crate::Result<crate::Machine> { Ok(Default::default()) }
}
