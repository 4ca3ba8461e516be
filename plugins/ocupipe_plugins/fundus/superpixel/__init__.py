"""The method of Cheng et al., "Superpixel classification based optic cup segmentation", and its stages."""
