"""Everything that is specific to infrared eye images. `registration` lists it."""
