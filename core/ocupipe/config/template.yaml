# Relative paths start at this file. Every top-level key is optional.
# `ocupipe check` validates it and shows how the names in each folder would be read.
# Put templates and Windows paths in 'single quotes'. docs/configuration.md describes every setting.

database: ocupipe.db          # on a local disk, outside the watched folders
# store: store                # copies of the originals, masks and overlays
# keep_originals: true        # false keeps a smaller preview instead

folders:
  - path: incoming/fundus
    pipeline: fundus          # or a list, such as [fundus, fundus-superpixel]; the default is auto
    # Reads 0819_OD.jpg and 0819_left_2.jpg. Where names are otherwise, `ocupipe check` proposes a template.
    name_template: '{patient:digits}_{eye}*'
    # camera: Room 2          # its name in the results; the default is the path

  - path: incoming/ir
    pipeline: ir
    name_template: '{patient:digits}_{eye}*'
    # mm_per_pixel: 0.058     # adds millimetres; only for a camera at a fixed distance

  # For names such as 0819_20260301_142233_Color_R_001.jpg:
  # - path: 'D:\export'
  #   name_template: '{patient}_{date:%Y%m%d}_{time}_*_{eye}*'

  # For a camera that writes IMG1.xml beside IMG1.jpg:
  # - path: incoming/room-3
  #   sidecar: {suffix: .xml, patient: Patient/ID, eye: Image/Side}

# plugin_dirs: [my-plugins]   # folders of single-file plugins

# `ocupipe plugins` lists the choices. A stage named here replaces the parent's, parameters included.
# pipelines:
#   my-cup:
#     extends: fundus-superpixel
#     superpixels: {use: slic, count: 200}
#     smoothing: {use: gaussian}
#     ellipse: ransac
#   my-edges:                 # other channels need their own model: ocupipe train my-edges FOLDER
#     extends: ir-forest
#     channels: [intensity, canny]

# A result is flagged for review at these values. A change applies at once, to old results too.
flags:
  vcdr: 0.65                  # or more
  asymmetry: 0.2              # or more above the other eye, in one visit
  rim: 0.1                    # disc diameters or less, above or below; null turns this off
  rise: 0.14                  # more than this above an earlier visit
  # hcdr: {above: 0.8}        # any measurement, above or below

# limits: {megapixels: 100, megabytes: 500, seconds: 60, tries: 2}
