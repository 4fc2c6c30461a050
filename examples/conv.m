// One convolution: rows of outputs across clusters of 16 PEs, and kernels within each.
Network example {
  Layer conv {
    Type: CONV
    Dimensions { K: 64, C: 32, R: 3, S: 3, Y: 58, X: 58 }
    Dataflow {
      TemporalMap(16,16) K; SpatialMap(1,1) Y'; TemporalMap(4,4) X'; TemporalMap(8,8) C;
      Cluster(16,P); SpatialMap(1,1) K;
    }
  }
}
