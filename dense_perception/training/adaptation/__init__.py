"""Fine-tuning on a recording: self-supervised (Zhong et al.), and supervised where it has true depth."""
