//! What is reported of the processes under a main one.

mod calls;
mod floods;
mod memory;
mod scene;
mod stops;
