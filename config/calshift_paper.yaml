# "Confidence-calibrated covariate shift correction for few-shot classification in
# Vision-Language Models": Tables 1 to 7. CoOp's recipe and both lambdas are the defaults.
name: calshift_paper
paper: [calshift]
export: false
memory_mb: 6000 # holds a CalShift step on 1,000 classes without chunks

prompting:
  views: 200 # a new view in every epoch, which is CoOp exactly
  protocols:
    few_shot:
      settings: [imagenet/clip_b16]
      shots: [1, 2, 4, 8, 16]
      classes: base
    base_to_new:
      settings:
        - imagenet/clip_b16
        - caltech101/clip_b16
        - oxford_pets/clip_b16
        - stanford_cars/clip_b16
        - flowers102/clip_b16
        - food101/clip_b16
        - fgvc_aircraft/clip_b16
        - sun397/clip_b16
        - dtd/clip_b16
        - eurosat/clip_b16
        - ucf101/clip_b16
    leave_one_domain_out:
      settings: [pacs/clip_b16, vlcs/clip_b16, office_home/clip_b16, domainnet/clip_b16]
    shift:
      settings: [imagenet/clip_b16, imagenet/clip_rn50]
    lambda_sweep:
      settings: [flowers102/clip_b16, food101/clip_b16, ucf101/clip_b16, dtd/clip_b16]
      classes: base

shift:
  test_on:
    imagenet: [imagenet_v2, imagenet_sketch, imagenet_a, imagenet_r]

parts:
  table1: ["*/few_shot"]
  table2: ["*/base_to_new"]
  table3: ["*/leave_one_domain_out/*", "*/shift"]
  table4: ["*/base_to_new"]
  table5: ["*/base_to_new"]
  table6: ["*/lambda_sweep"]
  table7: ["*/lambda_sweep"]

analysis:
  rehearse: false # no model is exported
